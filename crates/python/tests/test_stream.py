import datetime
import decimal
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import duckdb
import polars
import pyarrow
import pyarrow.parquet
import pytest

import spilljoin

TOTALS = [("1001", "12.50"), ("1002", "40.00"), ("1003", "7.25"), ("1004", "20.00")]


def stream_totals():
    return spilljoin.join("orders.csv", "customers.csv", on="customer", select="order, total")


def test_pyarrow_polars_and_duckdb_read_the_stream():
    assert [tuple(row.values()) for row in pyarrow.table(stream_totals()).to_pylist()] == TOTALS
    assert polars.DataFrame(stream_totals()).rows() == TOTALS
    stream = stream_totals()
    assert duckdb.sql("SELECT * FROM stream").fetchall() == TOTALS
    assert stream.stats["rows_out"] == 4


def test_types_survive():
    columns = {"day": [datetime.date(2024, 3, 1)], "price": [decimal.Decimal("2.50")], "tags": [["a", None]], "n": [7]}
    pyarrow.parquet.write_table(pyarrow.table({"customer": ["c4"], **columns}), "typed.parquet")
    stream = spilljoin.join("typed.parquet", "customers.csv", on="customer", select=list(columns))
    assert pyarrow.table(stream).to_pydict() == columns


def test_join_with_no_rows_has_columns():
    table = pyarrow.table(spilljoin.join("customers.csv", "customers.csv", on="customer", how="anti"))
    assert (table.num_rows, table.column_names) == (0, ["customer", "name", "phone"])


def test_second_reading_fails_instead_of_giving_no_rows():
    stream = stream_totals()
    pyarrow.table(stream)
    with pytest.raises(pyarrow.ArrowException, match="read already"):
        pyarrow.table(stream)


def test_invalid_request_fails_immediately():
    with pytest.raises(spilljoin.Error, match="nowhere"):
        spilljoin.join("orders.csv", "customers.csv", on="nowhere")


def test_late_bad_row_fails_the_reader_and_the_statistics():
    Path("late.csv").write_text("customer,n\n" + "c1,1\n" * 200_000 + "c1\n")
    stream = spilljoin.join("late.csv", "customers.csv", on="customer")
    with pytest.raises(pyarrow.ArrowException, match=r"late\.csv, line 200002"):
        pyarrow.table(stream)
    with pytest.raises(spilljoin.DataError, match=r"late\.csv, line 200002"):
        _ = stream.stats


def test_closing_issues_the_warnings():
    stream = spilljoin.join("orders.csv", "customers.csv", left_on="sku", right_on="name")
    with pytest.warns(spilljoin.JoinWarning, match="no key matched"), stream:
        pyarrow.table(stream)


def test_closed_stream_fails_its_reader(huge_join_options):
    with spilljoin.join(**huge_join_options) as stream:
        reader = pyarrow.RecordBatchReader.from_stream(stream)
        assert reader.read_next_batch().num_rows > 0
        assert stream.stats is None
    with pytest.raises(pyarrow.ArrowException, match="cancelled"):
        reader.read_all()


def test_ctrl_c_reaches_a_waiting_reader(huge_join_options):
    stream = spilljoin.join(**huge_join_options, where="number(n) * number(n_right) < 0")
    reader = pyarrow.RecordBatchReader.from_stream(stream)
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        try:
            reader.read_all()
        finally:
            stream.close()


def test_stream_larger_than_budget_uses_bounded_memory(huge_join_options):
    script = f"""
import re, pyarrow, spilljoin
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
before, passed = peak(), 0
for batch in pyarrow.RecordBatchReader.from_stream(spilljoin.join(**{huge_join_options})):
    passed += batch.nbytes
    if passed > 200 << 20:
        break
print(peak() - before)
"""
    completed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60, check=True)
    assert int(completed.stdout) < 40 << 20


def test_conversion_methods_return_all_rows():
    stream = stream_totals()
    assert stream.schema == pyarrow.schema({"order": pyarrow.string(), "total": pyarrow.string()})
    assert [tuple(row.values()) for row in stream.to_arrow().to_pylist()] == TOTALS
    assert stream.stats["rows_out"] == 4
    assert stream_totals().to_polars().rows() == TOTALS
    assert list(stream_totals().to_pandas().itertuples(index=False, name=None)) == TOTALS


@pytest.mark.parametrize("method", ["to_arrow", "to_polars", "to_pandas"])
def test_conversion_methods_raise_the_error_of_the_join(method):
    Path("late.csv").write_text("customer,n\n" + "c1,1\n" * 200_000 + "c1\n")
    with pytest.raises(spilljoin.DataError, match=r"late\.csv, line 200002"):
        getattr(spilljoin.join("late.csv", "customers.csv", on="customer"), method)()
