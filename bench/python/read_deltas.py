"""Reads a bus's deltas to `orders` in batches, and sums their sizes in Polars.

It prints their count, their net size, the seconds of reading, and the seconds with Polars' share.
"""

import sys
import time
from decimal import Decimal

import deltabus
import polars

started, in_polars, count, size = time.perf_counter(), 0.0, 0, Decimal(0)
for batch in deltabus.Bus(sys.argv[1]).deltas("orders").batches():
    read_at = time.perf_counter()
    frame = polars.DataFrame(batch)
    count += frame.height
    new, old = (Decimal(frame[row].struct.field("size").sum()) for row in ("new", "old"))
    size += new - old
    in_polars += time.perf_counter() - read_at
seconds = time.perf_counter() - started
print(count, f"{size.normalize():f}", seconds - in_polars, seconds)
