"""A trader's questions give DuckDB's answers, one-off and continuous, on seeded trades and quotes."""

import json
import os
import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import duckdb
import pytest

OPEN = datetime(2024, 3, 8, 14, 30, tzinfo=UTC)
# These rows move every watermark past the others.
LAST = [OPEN + timedelta(days=days) for days in (1, 2, 3)]
FRAMES = [
    "",
    "ROWS UNBOUNDED PRECEDING",
    "ROWS 3 PRECEDING",
    "ROWS BETWEEN 4 PRECEDING AND 2 PRECEDING",
    "ROWS BETWEEN 1 PRECEDING AND 2 FOLLOWING",
    "ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING",
    "RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
]
FUNCTIONS = [
    "count(*)",
    "count(size)",
    "sum(size)",
    "sum(price * size) FILTER (WHERE size > 2)",
    "avg(price)",
    "min(price)",
    "max(size)",
    "first_value(size)",
    "last_value(price)",
    "stddev(price)",
    "var_pop(size)",
    "median(size)",
]
RANKS = ["row_number()", "rank()", "dense_rank()", "lag(price)", "lag(size, 2, -1)", "lead(size)"]


def as_of(chance):
    offset = chance.choice(["", " + INTERVAL '2' SECONDS", " - INTERVAL '1' SECONDS"])
    order = chance.choice([f"t.ts{offset} >= q.ts", f"t.ts{offset} > q.ts", f"q.ts < t.ts{offset}"])
    key = chance.choice(["t.k = q.k AND ", "t.k = q.k AND ", ""])
    only = chance.choice(["", "WHERE q.bid > 100", "WHERE t.price > q.bid OR q.bid IS NULL"])
    join = chance.choice(["ASOF JOIN", "ASOF LEFT JOIN"])
    return f"SELECT t.id, q.id AS quote, t.ts - q.ts > INTERVAL '1' SECONDS AS old FROM trades t {join} quotes q ON {key}{order} {only}"


def over(chance):
    partition = chance.choice(["", "PARTITION BY k", "PARTITION BY k, size > 3"])
    order = chance.choice(["ts, id", "ts, id", "price DESC NULLS LAST, id", "size NULLS FIRST, id"])
    window = f"{partition} ORDER BY {order}"
    framed = f"{chance.choice(FUNCTIONS)} OVER ({window} {chance.choice(FRAMES)})"
    return f"SELECT id, {framed} AS a, {chance.choice(RANKS)} OVER ({window}) AS b FROM trades"


def over_range(chance):
    window = chance.choice(
        [
            "ORDER BY ts",
            "ORDER BY ts RANGE INTERVAL '3' SECONDS PRECEDING",
            "ORDER BY ts DESC RANGE BETWEEN INTERVAL '1' SECONDS PRECEDING AND INTERVAL '2' SECONDS FOLLOWING",
            "ORDER BY size NULLS LAST RANGE BETWEEN 2 PRECEDING AND 1 FOLLOWING",
        ]
    )
    function = chance.choice([name for name in FUNCTIONS if "_value" not in name])
    rank = f"rank() OVER (PARTITION BY k {window})"
    return f"SELECT id, {function} OVER (PARTITION BY k {window}) AS a, {rank} AS b FROM trades"


def top(chance):
    rank = "row_number() OVER (PARTITION BY k ORDER BY price DESC NULLS LAST, id)"
    return chance.choice(
        [
            f"SELECT id, k FROM trades QUALIFY {rank} <= {chance.randint(1, 3)}",
            f"SELECT id, n FROM (SELECT id, {rank} AS n FROM trades) x WHERE n BETWEEN 2 AND 4",
            "SELECT k AS id, rank() OVER (ORDER BY sum(size) DESC NULLS LAST) AS n FROM trades GROUP BY k",
        ]
    )


def statistics(chance):
    function = chance.choice(
        ["stddev(price)", "variance(size)", "corr(price, size)", "median(size)"]
    )
    return f"SELECT min(id) AS id, {function} AS a FROM trades GROUP BY k HAVING count(size) > 3"


def zones(chance):
    zone = chance.choice(["America/New_York", "Asia/Kolkata", "Australia/Lord_Howe"])
    later = f"ts + INTERVAL '{chance.randint(30, 50)}' HOURS"
    return f"SELECT id, extract(hour FROM ({later}) AT TIME ZONE '{zone}') AS h FROM trades"


def hop(chance):
    """DuckDB has no such windows, so this and `session` give it a query of its own."""
    advance = chance.randint(1, 4)
    size = advance * chance.randint(1, 3) + chance.randint(0, 1)
    totals = "min(id) AS id, count(*) AS n"
    windows = f"HOP(trades, SIZE {size} SECONDS, ADVANCE BY {advance} SECONDS)"
    starts = f"(epoch(ts)::BIGINT // {advance} - back) * {advance}"
    return (
        f"SELECT unix_millis(window_start) / 1000 AS s, {totals} FROM {windows} GROUP BY window_start",
        f"SELECT {starts} AS s, {totals} FROM trades, range({size}) r(back) WHERE s + {size} > epoch(ts) GROUP BY s",
    )


def session(chance):
    gap = chance.randint(1, 4)
    window = "OVER (PARTITION BY k ORDER BY ts, id)"
    starts = f"SELECT *, coalesce(epoch(ts) - epoch(lag(ts) {window}) >= {gap}, true)::INT AS starts FROM trades"
    return (
        f"""SELECT min(id) AS id, count(*) AS n, unix_millis(window_end) / 1000 AS e
            FROM SESSION(trades, GAP {gap} SECONDS, PARTITION BY k) GROUP BY k, window_end""",
        f"""SELECT min(id) AS id, count(*) AS n, max(epoch(ts)) + {gap} AS e
            FROM (SELECT *, sum(starts) {window} AS number FROM ({starts})) GROUP BY k, number""",
    )


def inserts(chance):
    """Trades share seconds, quotes do not, and both come a little out of order."""
    statements = []
    for number in range(1, 61):
        key = chance.choice(["1", "1", "2", "3", "NULL"])
        price = f"{chance.randint(9_990, 10_010) / 100:.2f}"
        size = chance.choice(["NULL", *"123456"])
        traded = OPEN + timedelta(seconds=number // 2 + chance.randint(-3, 3))
        quoted = OPEN + timedelta(milliseconds=500 * (number ^ 3))
        statements.append(
            f"INSERT INTO trades VALUES ({number}, {key}, '{traded.isoformat()}', {price}, {size})"
        )
        statements.append(
            f"INSERT INTO quotes VALUES ({number}, {key}, '{quoted.isoformat()}', {price})"
        )
    return ";\n".join(statements)


def comparable(rows):
    def cell(value):
        is_number = isinstance(value, int | float | Decimal | str) and not isinstance(value, bool)
        return f"{float(value):.9g}".replace("-0", "0", value == 0) if is_number else str(value)

    return sorted([cell(value) for value in row] for row in rows)


@pytest.mark.parametrize("seed", range(int(os.environ.get("DELTABUS_SEEDS", "3"))))
def test_one_off_and_continuous_queries_give_duckdbs_rows(command, seed):
    chance = random.Random(seed)
    kinds = (
        [as_of] * 6 + [over] * 10 + [over_range] * 4 + [top, top, statistics, zones, hop, session]
    )
    queries = [kind(chance) for kind in kinds]
    queries = [(query, query) if isinstance(query, str) else query for query in queries]
    columns = {
        "trades": "(id INT, k INT, ts TIMESTAMPTZ, price DECIMAL(9, 2), size INT)",
        "quotes": "(id INT, k INT, ts TIMESTAMPTZ, bid DECIMAL(9, 2))",
    }
    oracle = duckdb.connect()
    oracle.execute("SET TimeZone = 'UTC'")
    script = []
    for name, listed in columns.items():
        oracle.execute(f"CREATE TABLE {name} {listed}")
        script.append(
            f"CREATE STREAM {name} {listed.replace('TIMESTAMPTZ', 'TIMESTAMP')} WITH ('timestamp' = 'ts')"
        )
    outputs = "".join(
        f"CREATE CHANGELOG q{index} AS {ours};" for index, (ours, _) in enumerate(queries)
    )
    script.append(
        f"BEGIN APPLICATION questions WITH ('idle_time' = '1 hour') {outputs} END APPLICATION"
    )
    rows = inserts(chance)
    for time in LAST:
        rows += f";INSERT INTO trades VALUES (-1, 9, '{time.isoformat()}', 1, 1)"
        rows += f";INSERT INTO quotes VALUES (-1, 9, '{time.isoformat()}', 1)"
    oracle.execute(rows)
    command.run("sql", "bus", "-c", ";".join([*script, rows]))
    command.run("run", "bus", "--until-idle")

    def answers(sources):
        """Runs all in one process, with a row of its own after each."""
        script = "".join(
            f"SELECT * FROM {source} x WHERE id > 0; SELECT 0 AS fence;" for source in sources
        )
        parts = command.run("sql", "bus", "--format", "json", "-c", script).split('{"fence":0}\n')
        return [
            comparable(json.loads(line).values() for line in part.splitlines())
            for part in parts[:-1]
        ]

    one_off = answers(f"({ours})" for ours, _ in queries)
    continuous = answers(f"q{index}" for index in range(len(queries)))
    for (ours, theirs), once, held in zip(queries, one_off, continuous, strict=True):
        expected = comparable(oracle.execute(f"SELECT * FROM ({theirs}) WHERE id > 0").fetchall())
        assert expected, ours
        assert once == expected, ours
        assert held == expected, ours
    assert command.json("sql", "bus", "-c", "SHOW APPLICATIONS")[0]["late"] == 0
