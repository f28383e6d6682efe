"""An Arrow table joins to the same result as a Parquet file of that table."""

import datetime
import uuid
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas
import polars
import pyarrow
import pyarrow.compute
import pyarrow.parquet
import pytest

import spilljoin

CUSTOMERS = ["c1", "c2", "c3", "c4"]
DAY = datetime.date(2024, 3, 1)
MOMENT = datetime.datetime(2024, 3, 1, 12, 30, 5)
TEXT = ["", "é" * 300, None, 'say "hi"']
BYTES = [b"", b"\xff" * 300, None, b"a"]
LISTS = [[1, None], [], None, [3]]
INTEGER_TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
POINT = pyarrow.struct([("x", pyarrow.float64()), ("tags", pyarrow.list_(pyarrow.string()))])


def create_array(value, data_type):
    return pyarrow.array([value, value, None, value], data_type)


ARRAYS = {
    **{name: pyarrow.array([0, 127, None, 1], name) for name in INTEGER_TYPES},
    **{name: pyarrow.array([0.1, -2.5, None, 1e4]).cast(name) for name in ("float16", "float32", "float64")},
    **{name: pyarrow.array(TEXT, name) for name in ("string", "large_string", "string_view")},
    **{name: pyarrow.array(BYTES, name) for name in ("binary", "large_binary", "binary_view")},
    **{f"timestamp_{unit}": create_array(MOMENT, pyarrow.timestamp(unit)) for unit in ("s", "ms", "us", "ns")},
    **{f"duration_{unit}": create_array(-90, pyarrow.duration(unit)) for unit in ("s", "ms", "us", "ns")},
    **{name: create_array(MOMENT.time(), name) for name in ("time32[s]", "time32[ms]", "time64[us]", "time64[ns]")},
    "max_uint64": create_array(2**64 - 1, pyarrow.uint64()),
    "bool": pyarrow.array([True, False, None, True]),
    "null": pyarrow.nulls(4),
    "decimal32": create_array(Decimal("-2.50"), pyarrow.decimal32(5, 2)),
    "decimal64": create_array(Decimal("-2.50"), pyarrow.decimal64(15, 2)),
    "decimal128": create_array(Decimal("9" * 30 + ".25"), pyarrow.decimal128(38, 2)),
    "narrow_decimal256": create_array(Decimal("-2.50"), pyarrow.decimal256(9, 2)),
    "decimal256": create_array(Decimal("-" + "9" * 50 + ".25"), pyarrow.decimal256(60, 2)),
    "date32": create_array(DAY, pyarrow.date32()),
    "date64": create_array(datetime.date(1969, 12, 31), pyarrow.date64()),
    "zoned_seconds": create_array(MOMENT, pyarrow.timestamp("s", "Asia/Tokyo")),
    "zoned": create_array(MOMENT, pyarrow.timestamp("us", "Europe/Paris")),
    "fixed_binary": create_array(b"abc", pyarrow.binary(3)),
    "uuid": create_array(uuid.UUID(int=7).bytes, pyarrow.uuid()),
    "json": create_array('{"a":1}', pyarrow.json_()),
    "dictionary": pyarrow.array(["b", "a", None, "b"]).dictionary_encode(),
    "integer_dictionary": pyarrow.array([7, 8, None, 7]).dictionary_encode(),
    "list": pyarrow.array(LISTS, pyarrow.list_(pyarrow.int32())),
    "large_list": pyarrow.array(LISTS, pyarrow.large_list(pyarrow.int64())),
    "list_view": pyarrow.array(LISTS, pyarrow.list_view(pyarrow.int64())),
    "fixed_list": pyarrow.array([[1, 2], [3, None], [5, 6], [7, 8]], pyarrow.list_(pyarrow.int8(), 2)),
    "struct": pyarrow.array([{"x": 1.5, "tags": ["a", None]}, {}, None, {"tags": []}], POINT),
    "list_of_structs": pyarrow.array([[{"x": 1.0}, None], [], None, [{"tags": ["\n"]}]], pyarrow.list_(POINT)),
    "map": pyarrow.array([[(1, DAY), (2, None)], [], None, [(3, DAY)]], pyarrow.map_(pyarrow.int8(), pyarrow.date32())),
}


def read_results(table):
    """Joins `table`, and returns the result in every output format."""
    results = {"stream": spilljoin.join(table, "customers.csv", on="customer", how="left").to_arrow()}
    for name in ("out.csv", "out.jsonl", "out.parquet"):
        spilljoin.join(table, "customers.csv", on="customer", how="left", output=name)
        results[name] = pyarrow.parquet.read_table(name) if name.endswith("parquet") else Path(name).read_text()
    return results


def assert_matches_parquet_file(table):
    actual, expected = read_results(table), read_results("table.parquet")
    for name in expected:
        assert actual[name] == expected[name], name
    assert actual["stream"].num_rows > 0


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("name", ARRAYS)
def test_pyarrow_type_matches_parquet(name, offset):
    table = pyarrow.table({"customer": CUSTOMERS, "value": ARRAYS[name]}).slice(offset)
    pyarrow.parquet.write_table(table, "table.parquet")
    assert_matches_parquet_file(table)


def test_polars_frame_matches_parquet():
    frame = polars.DataFrame(
        {
            "customer": CUSTOMERS,
            "text": TEXT,
            "bytes": BYTES,
            "list": LISTS,
            "null": [None] * 4,
            "empty_list": [[]] * 4,
            "price": [Decimal("2.50")] * 4,
            "time": [MOMENT.time()] * 4,
            "duration": [datetime.timedelta(days=1)] * 4,
            "zoned": polars.Series([MOMENT] * 4).dt.replace_time_zone("Asia/Tokyo"),
            "category": polars.Series(["b", "a", None, "b"], dtype=polars.Categorical),
            "size": polars.Series(["L", "S", None, "L"], dtype=polars.Enum(["S", "M", "L"])),
            "struct": [{"x": 1, "y": "a"}, None, {"x": None, "y": "b"}, {"x": 3, "y": None}],
        }
    )
    frame.write_parquet("table.parquet")
    for table in (frame, "table.parquet"):
        result = spilljoin.join(table, "customers.csv", on="customer", how="left", select="left.*").to_polars()
        assert result.schema == frame.schema
        assert result.rows() == frame.rows()


def test_pandas_frame_matches_parquet_and_keeps_its_dtypes():
    frame = pandas.DataFrame(
        {
            "customer": CUSTOMERS,
            "count": pandas.array([1, None, 3, 4], dtype="Int16"),
            "ratio": [0.5, float("nan"), 1.0, 2.0],
            "zoned": pandas.date_range("2024-03-01", periods=4, tz="Europe/Paris"),
            "duration": pandas.to_timedelta([1, 2, None, 4], unit="s"),
            "size": pandas.Categorical(["L", "S", None, "L"], categories=["S", "M", "L"], ordered=True),
        }
    )
    frame.to_parquet("table.parquet")
    assert_matches_parquet_file(frame)
    result = spilljoin.join(frame, "customers.csv", on="customer", how="left", select="left.*").to_pandas()
    pandas.testing.assert_frame_equal(result, frame)


def test_duckdb_relation_matches_parquet():
    relation = duckdb.connect().sql("""
        SELECT 'c' || n AS customer, n::UTINYINT AS small, (n / 4)::DECIMAL(9, 2) AS price, n > 2 AS flag,
            DATE '2024-03-01' + n::INT AS day, INTERVAL (n) MONTH + INTERVAL 3 SECOND AS period,
            TIMESTAMP '2024-03-01 12:00' AS moment, [n, NULL] AS list, {'a': n} AS struct, MAP {'k': n} AS map
        FROM range(1, 5) AS numbers(n)""")
    relation.write_parquet("table.parquet")
    actual, expected = read_results(relation), read_results("table.parquet")
    assert (actual["out.csv"], actual["out.jsonl"]) == (expected["out.csv"], expected["out.jsonl"])
    assert actual["stream"].to_pylist() == expected["stream"].to_pylist()


def test_run_end_encoding_is_read_as_its_values():
    values = pyarrow.array(["a", "a", None, "b"])
    pyarrow.parquet.write_table(pyarrow.table({"customer": CUSTOMERS, "value": values}).slice(1), "table.parquet")
    encoded = pyarrow.table({"customer": CUSTOMERS, "value": pyarrow.compute.run_end_encode(values)})
    assert_matches_parquet_file(encoded.slice(1))


def create_dictionary_table(dictionaries, ordered):
    indexes = pyarrow.array(range(100), pyarrow.int8())
    chunks = [pyarrow.DictionaryArray.from_arrays(indexes, values, ordered=ordered) for values in dictionaries]
    return pyarrow.table({"customer": ["c1"] * 100 * len(chunks), "value": pyarrow.chunked_array(chunks)})


def test_dictionaries_may_differ_between_batches_unless_they_are_ordered():
    dictionaries = [[f"{prefix}{index}" for index in range(100)] for prefix in "abc"]
    table = create_dictionary_table(dictionaries, ordered=False)
    result = spilljoin.join(table, "customers.csv", on="customer", how="semi").to_arrow()
    assert result.to_pylist() == table.to_pylist()
    with pytest.raises(spilljoin.DataError, match='ordered categories of column "value" differ'):
        spilljoin.join(create_dictionary_table(dictionaries, True), "customers.csv", on="customer", output="out.csv")


@pytest.mark.parametrize(
    "create_table",
    [
        lambda: pyarrow.table(
            {"odd": pyarrow.UnionArray.from_sparse(pyarrow.array([0], "int8"), [pyarrow.array([1])])}
        ),
        lambda: pyarrow.table({"odd": pyarrow.array([{}], pyarrow.struct([]))}),
        lambda: pyarrow.table({"odd": pyarrow.array([Decimal(100)], pyarrow.decimal128(5, -2))}),
        lambda: polars.DataFrame({"odd": polars.Series([1], dtype=polars.Int128)}),
    ],
)
def test_unsupported_type_is_refused_by_column_name(create_table):
    with pytest.raises(spilljoin.DataError, match='column "odd" has the Arrow type'):
        spilljoin.join(create_table(), "customers.csv", how="cross")


def test_invalid_value_is_reported_with_its_column_and_row():
    relation = duckdb.connect().sql("SELECT 'c1' AS customer, to_days(5000 - n::INT) AS span FROM range(9000) t(n)")
    with pytest.raises(spilljoin.DataError, match='row 5002: column "span" has an interval that is negative'):
        spilljoin.join(relation, "customers.csv", on="customer", output="out.csv")
