"""Reads a bus's deltas to `orders` into Polars, and prints their count, their net size and the seconds."""

import sys
import time
from decimal import Decimal

import deltabus
import polars

started, count, size = time.perf_counter(), 0, Decimal(0)
for batch in deltabus.Bus(sys.argv[1]).deltas("orders").batches():
    frame = polars.DataFrame(batch)
    count += frame.height
    new, old = (Decimal(frame[row].struct.field("size").sum()) for row in ("new", "old"))
    size += new - old
print(count, f"{size.normalize():f}", time.perf_counter() - started)
