import runpy
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import deltabus
import duckdb
import pandas
import polars
import pyarrow
import pyarrow.parquet
import pytest

TYPES = """
CREATE TABLE t (id TINYINT PRIMARY KEY, flag BOOLEAN, big BIGINT UNSIGNED, ratio REAL,
  money DECIMAL(38, 2), loose DECIMAL, at TIMESTAMP, day DATE, note STRING, blob BINARY,
  tags ARRAY<STRUCT<name STRING, sizes ARRAY<INT>>>);
INSERT INTO t VALUES (-1, TRUE, 18446744073709551615, 0.5, -123456789012345678901234567890123456.78,
  0.00000074573, '2024-01-31 09:30:00.25', '1969-12-31', 'é', X'00ff', [('a', [1, NULL]), NULL]);
INSERT INTO t (id) VALUES (2)
"""


def test_arrow_and_parquet_have_the_same_values_as_the_rows(bus, command, tmp_path):
    bus.sql(TYPES)
    rows = bus.table("t")
    table = pyarrow.table(rows)
    table.validate(full=True)
    command.run("export", "bus", "t", "t.parquet")
    parquet = pyarrow.parquet.read_table(tmp_path / "t.parquet")
    assert table.to_pylist() == parquet.to_pylist() == list(rows)
    assert table.schema.field("money").type == pyarrow.decimal128(38, 2)
    assert pyarrow.table(bus.sql("SELECT * FROM t WHERE FALSE")).schema == table.schema


def test_polars_pandas_and_duckdb_take_rows_and_deltas_directly(bus, command, tmp_path):
    for symbol in ("ABC", "XYZ"):
        command.run("feed", "bus", command.simulate(symbol, 40_000))
    orders = bus.table("orders")
    deltas = list(bus.deltas("orders"))
    size = sum(order["size"] for order in orders)
    assert polars.DataFrame(orders)["size"].sum() == size
    assert pandas.DataFrame.from_arrow(orders)["size"].sum() == size
    assert duckdb.sql("SELECT sum(size) FROM orders").fetchall() == [(size,)]

    net = "SELECT count(*), sum(coalesce(new.size, 0) - coalesce(old.size, 0)) FROM {}"
    stream = bus.deltas("orders")  # noqa: F841
    assert duckdb.sql(net.format("stream")).fetchall() == [(len(deltas), size)]
    command.run("export", "bus", "orders", "deltas.parquet", "--deltas")
    assert duckdb.sql(net.format(f"'{tmp_path}/deltas.parquet'")).fetchall() == [
        (len(deltas), size)
    ]

    batches = list(bus.deltas("orders").batches())
    frame = polars.concat(polars.DataFrame(batch) for batch in batches)
    assert (len(batches), sum(map(len, batches))) == (2, len(deltas))
    assert frame.select("operation", "old", "new", "modifyCount").rows() == [d[:4] for d in deltas]
    assert frame["time"].dt.epoch("ns").to_list() == [delta.time.nanos for delta in deltas]


def test_a_decimal_is_never_rounded_to_fit_arrow(bus, command):
    tiny = Decimal("1E-30")
    bus.sql(f"CREATE TABLE t (v DECIMAL); INSERT INTO t VALUES ({tiny:f})")
    assert pyarrow.table(bus.table("t"))["v"].to_pylist() == [tiny]
    deltas = bus.deltas("t")
    for _ in range(2):
        with pytest.raises(deltabus.Error, match="the column v has the value"):
            deltas.next_batch()
    export = command.start("export", "bus", "t", "t.parquet")
    export.communicate()
    assert (export.returncode, list(command.folder.glob("*.parquet"))) == (1, [])


def test_batches_cannot_skip_deltas_that_were_read_ahead(bus):
    bus.sql("CREATE TABLE t (v INT); INSERT INTO t VALUES (1), (2)")
    deltas = bus.deltas("t")
    next(deltas)
    with pytest.raises(deltabus.Error, match="one by one"):
        deltas.next_batch()


def test_an_interval_is_a_duration(bus, command, tmp_path):
    bus.sql("CREATE TABLE t (wait INTERVAL); INSERT INTO t VALUES ('-1.5 s'), (NULL)")
    command.run("export", "bus", "t", "t.parquet")
    rows = bus.table("t")
    assert list(rows) == [{"wait": {"interval_nanos": -1_500_000_000}}, {"wait": None}]
    for table in (pyarrow.table(rows), pyarrow.parquet.read_table(tmp_path / "t.parquet")):
        assert table["wait"].to_pylist() == [timedelta(seconds=-1.5), None]


def test_the_manuals_analysis_runs(command, tmp_path, monkeypatch):
    page = (Path(__file__).parents[3] / "docs" / "python.md").read_text()
    section = page.split("## Analysis")[1].split("\n## ")[0]
    monkeypatch.chdir(tmp_path)
    command.run("feed", "desk", command.simulate("ABC", 2_000))
    command.run(*section.split("```sh\ndeltabus")[1].split("```")[0].split())
    names = {}
    for block in section.split("```python")[1:]:
        (tmp_path / "example.py").write_text(block.split("```")[0])
        names |= runpy.run_path("example.py")
    volume = sum(trade["size"] for trade in names["trades"])
    assert duckdb.sql(f"SELECT count(*), sum(volume) FROM ({names['bars']})").fetchall() == [
        (4, volume)
    ]
