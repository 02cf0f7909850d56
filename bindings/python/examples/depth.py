"""Plots the depth and the spread of a symbol through a day that `deltabus feed` has replayed.

python depth.py desk AAPL day.png
"""

import argparse
from datetime import datetime, timedelta

import deltabus
from matplotlib.dates import DateFormatter, date2num
from matplotlib.figure import Figure

LEVELS = 5
INTERVAL = timedelta(seconds=1)


def sample(bus: deltabus.Bus, symbol: str) -> list[deltabus.Book]:
    """The symbol's book after its first change in each second."""
    books = bus.books(at="start")
    samples: list[deltabus.Book] = []
    due: datetime | None = None
    while (changed := books.step()) is not None:
        if symbol in changed and (now := books.time) and (due is None or now >= due):
            samples.append(books.book(symbol, depth=LEVELS))
            due = now + INTERVAL
    return [book for book in samples if book.spread is not None]


def plot(books: list[deltabus.Book]) -> Figure:
    figure = Figure(figsize=(10, 6), layout="constrained")
    depth, spread = figure.subplots(2, sharex=True)
    times = date2num([book.time for book in books])  # type: ignore[no-untyped-call]
    bids = [float(sum(level.size for level in book.bids)) for book in books]
    asks = [-float(sum(level.size for level in book.asks)) for book in books]
    depth.fill_between(times, bids, step="post", color="tab:green", label="bids")
    depth.fill_between(times, asks, step="post", color="tab:red", label="asks")
    depth.set(title=books[0].symbol, ylabel=f"size in the best {LEVELS} levels")
    depth.legend()
    spread.step(times, [float(book.spread or 0) for book in books], where="post", linewidth=0.6)
    spread.set(ylabel="spread", xlabel="UTC")
    spread.xaxis.set_major_formatter(DateFormatter("%H:%M:%S"))  # type: ignore[no-untyped-call]
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("bus", "symbol", "picture"):
        parser.add_argument(name)
    args = parser.parse_args()
    books = sample(deltabus.Bus(args.bus), args.symbol)
    if not books:
        parser.exit(1, f"error: {args.symbol} never has both a bid and an ask on that bus\n")
    plot(books).savefig(args.picture)
    print(f"plotted {len(books)} books")


if __name__ == "__main__":
    main()
