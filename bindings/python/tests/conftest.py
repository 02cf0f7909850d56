import json
import os
import random
import signal
import subprocess

import deltabus
import pytest

# A shell's background job starts with Ctrl-C ignored, and Python then installs no handler for it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def bus(tmp_path):
    return deltabus.Bus(tmp_path / "bus", create=True)


class Command:
    """The binary that $DELTABUS names, in a folder that has the bus `bus`."""

    def __init__(self, folder):
        self.folder = folder

    def start(self, *arguments):
        command = [os.environ["DELTABUS"], *arguments]
        return subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, text=True)

    def run(self, *arguments):
        process = self.start(*arguments)
        output, _ = process.communicate()
        assert process.returncode == 0
        return output

    def json(self, *arguments):
        return [json.loads(line) for line in self.run(*arguments, "--format", "json").splitlines()]

    def simulate(self, symbol, messages):
        """Writes a LOBSTER file with a message each tenth of a second, and gives its name."""
        chance = random.Random(symbol)
        resting = []
        lines = []
        for number in range(1, messages + 1):
            if resting and chance.random() < 0.45:
                kind = chance.choice([3, 4])
                order = resting.pop(chance.randrange(len(resting)))
            else:
                side = chance.choice([1, -1])
                price = 1_000_000 - side * 100 * chance.randint(1, 20)
                kind = 1
                order = f"{number},{chance.randint(1, 500)},{price},{side}"
                resting.append(order)
            lines.append(f"{34_200 + number / 10:.1f},{kind},{order}\n")
        name = f"{symbol}_2020-01-30.csv"
        (self.folder / name).write_text("".join(lines))
        return name


@pytest.fixture
def command(tmp_path):
    return Command(tmp_path)
