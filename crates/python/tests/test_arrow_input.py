"""Arrow inputs: planning, memory, failing producers and interruption."""

import itertools
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import duckdb
import pandas
import polars
import pyarrow
import pytest

import spilljoin

CUSTOMER_BATCH = pyarrow.record_batch({"customer": ["c1"] * 1000})


def create_reader(batches):
    return pyarrow.RecordBatchReader.from_batches(CUSTOMER_BATCH.schema, batches)


def run_script(script):
    completed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (completed.returncode, completed.stderr) == (0, "")
    return completed.stdout


def test_chain_mixes_libraries_files_and_streams():
    steps = [
        spilljoin.Step(polars.DataFrame({"order": [1001, 1003], "rank": [1, 2]}), on="order"),
        spilljoin.Step(duckdb.connect().sql("SELECT 2 AS rank, 'second' AS label"), on="rank"),
        spilljoin.Step(pandas.DataFrame({"label": ["second"], "score": [0.5]}), on="label", select="order, score"),
    ]
    orders = spilljoin.join("orders.csv", "customers.csv", on="customer", how="semi")
    result = spilljoin.join(orders, "customers.csv", on="customer", then=steps)
    assert result.to_arrow().to_pylist() == [{"order": "1003", "score": 0.5}]


def test_duckdb_relations_need_a_cursor_each():
    connection = duckdb.connect()
    query = "SELECT n FROM range(2_100_000) t(n)"
    with pytest.raises(duckdb.Error, match="connection has an open result"):
        spilljoin.join(connection.sql(query), connection.sql(query), on="n")
    left, right = connection.cursor().sql(query), connection.cursor().sql(query)
    assert spilljoin.join(left, right, on="n", memory="64MiB", output="out.parquet")["rows_out"] == 2_100_000


def test_two_relations_of_duckdb_1_are_refused(monkeypatch):
    monkeypatch.setattr(duckdb, "__version__", "1.5.6")
    relation = duckdb.connect().sql("SELECT 'c1' AS customer")
    assert spilljoin.join(relation, "customers.csv", on="customer", output="out.csv")["rows_out"] == 1
    with pytest.raises(spilljoin.UsageError, match="upgrade to DuckDB 2"):
        spilljoin.join(relation, relation, on="customer")


@pytest.mark.parametrize("output", [None, "out.csv"])
def test_failed_join_releases_its_duckdb_connection(output):
    connection = duckdb.connect()
    relation = connection.sql("SELECT n FROM range(2_100_000) t(n)")
    with pytest.raises(spilljoin.DataError, match="nowhere") as failure:
        spilljoin.join(relation, "customers.csv", on="nowhere", output=output)
    assert failure.tb is not None
    assert connection.sql("SELECT 1").fetchall() == [(1,)]


def test_frame_can_be_both_tables_of_a_spilling_join():
    frame = polars.select(n=polars.int_range(400_000)).with_columns(text=polars.format("row {} of many", "n"))
    stream = spilljoin.join(frame, frame, on="n", memory="24MiB", threads=2, order="left")
    assert stream.to_polars().equals(frame.with_columns(text_right="text"))
    assert stream.stats["spilled_bytes"] > 0


@pytest.mark.parametrize("convert", [polars.DataFrame, lambda table: duckdb.connect().from_arrow(table)])
@pytest.mark.parametrize("frame_side", ["left", "right"])
@pytest.mark.parametrize(("frame_rows", "file_rows"), [(20_000, 300_000), (4_000_000, 1000)])
def test_smaller_table_is_the_build_side(convert, frame_side, frame_rows, file_rows):
    frame = convert(polars.select(n=polars.int_range(frame_rows)).to_arrow())
    Path("file.csv").write_text("n,text\n" + "".join(f"{n % 977},{'x' * 60}\n" for n in range(file_rows)))
    file_side = "right" if frame_side == "left" else "left"
    plan = spilljoin.explain(**{frame_side: frame, file_side: "file.csv"}, on="n", memory="1GiB")
    assert f"the {frame_side if frame_rows < file_rows else file_side} table needs about" in plan


@pytest.mark.parametrize("batch_count", [0, 500])
def test_producer_exception_fails_the_join_and_leaves_no_output(batch_count):
    def generate_batches():
        yield from [CUSTOMER_BATCH] * batch_count
        raise ValueError("the database is gone")

    options = {"right": "customers.csv", "on": "customer", "memory": "16MiB"}
    with pytest.raises(spilljoin.DataError, match=r"<left RecordBatchReader>: .*the database is gone"):
        spilljoin.join(create_reader(generate_batches()), **options, output="out.csv")
    assert sorted(os.listdir()) == ["customers.csv", "orders.csv"]
    with pytest.raises(spilljoin.DataError, match="the database is gone"):
        spilljoin.join(create_reader(generate_batches()), **options).to_polars()


def test_reader_is_refused_the_second_time():
    reader = create_reader([CUSTOMER_BATCH])
    assert spilljoin.join(reader, "customers.csv", on="customer", output="out.csv")["rows_out"] == 1000
    with pytest.raises(spilljoin.UsageError, match="read already"):
        spilljoin.join(reader, "customers.csv", on="customer", output="out.csv")
    reader = create_reader([CUSTOMER_BATCH] * 2)
    with pytest.raises(spilljoin.UsageError, match="read already"):
        spilljoin.join(reader, reader, on="customer", output="out.csv")


@pytest.mark.parametrize("batch_count", [0, 500])
def test_ctrl_c_stops_a_join_whose_producer_is_blocked(batch_count):
    release = threading.Event()

    def generate_batches():
        yield from [CUSTOMER_BATCH] * batch_count
        os.kill(os.getpid(), signal.SIGINT)
        release.wait()

    try:
        with pytest.raises(KeyboardInterrupt):
            reader = create_reader(generate_batches())
            spilljoin.join(reader, "customers.csv", on="customer", memory="16MiB", output="out.csv")
    finally:
        release.set()
    assert sorted(os.listdir()) == ["customers.csv", "orders.csv"]


def test_interpreter_exits_cleanly_while_a_producer_is_busy():
    script = """
import threading, time, pyarrow, spilljoin
batch, is_busy = pyarrow.record_batch({"customer": ["c1"] * 1000}), threading.Event()
def generate_batches():
    yield from [batch] * 500
    is_busy.set()
    while True:
        time.sleep(0.001)
reader = pyarrow.RecordBatchReader.from_batches(batch.schema, generate_batches())
rows = spilljoin.join(reader, "customers.csv", on="customer", left_where="customer = 'c9'", memory="16MiB")
print(is_busy.wait(30))
"""
    assert run_script(script) == "True\n"


def test_closing_the_result_stops_an_endless_producer():
    has_stopped = threading.Event()

    def generate_batches():
        try:
            yield from itertools.repeat(CUSTOMER_BATCH)
        finally:
            has_stopped.set()

    with spilljoin.join(create_reader(generate_batches()), "customers.csv", on="customer", memory="32MiB") as stream:
        assert pyarrow.RecordBatchReader.from_stream(stream).read_next_batch().num_rows > 0
    assert has_stopped.wait(30)


@pytest.mark.parametrize(
    "count_rows",
    ["pyarrow.table(rows).num_rows", "polars.DataFrame(rows).height", "len(duckdb.sql('FROM rows').fetchall())"],
)
def test_consumer_does_not_deadlock_with_a_python_producer(count_rows):
    script = f"""
import duckdb, polars, pyarrow, spilljoin
batch = pyarrow.record_batch({{"customer": ["c1"] * 1000}})
reader = pyarrow.RecordBatchReader.from_batches(batch.schema, (batch for _ in range(500)))
rows = spilljoin.join(reader, "customers.csv", on="customer", memory="32MiB")
print({count_rows})
"""
    assert int(run_script(script)) == 500_000


def test_input_larger_than_budget_uses_bounded_memory():
    script = """
import re, pyarrow, spilljoin
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
create_batch = lambda: pyarrow.record_batch({"customer": ["c1"] * 1000, "text": ["x" * 1000] * 1000})
reader = pyarrow.RecordBatchReader.from_batches(create_batch().schema, (create_batch() for _ in range(300)))
before = peak()
stats = spilljoin.join(reader, "customers.csv", on="customer", memory="32MiB", output="/dev/null")
print(stats["rows_out"], peak() - before)
"""
    row_count, growth_bytes = map(int, run_script(script).split())
    assert row_count == 300_000
    assert growth_bytes < 32 << 20


@pytest.mark.parametrize("table", [7, [], ["orders.csv", 7], {"customer": ["c1"]}])
def test_other_objects_are_not_tables(table):
    with pytest.raises(TypeError, match="a table is a path"):
        spilljoin.join(table, "customers.csv", on="customer")


def test_series_is_not_a_table():
    with pytest.raises(spilljoin.UsageError, match="one column, not a table"):
        spilljoin.join(polars.Series("customer", ["c1"]), "customers.csv", on="customer")
