"""Round trips of Parquet files written by other libraries through a join."""

import datetime
import decimal
import json
import re
from pathlib import Path

import duckdb
import polars
import pyarrow
import pyarrow.parquet
import pytest

import spilljoin


@pytest.fixture(autouse=True)
def write_keys(example_directory: None) -> None:
    Path("keys.csv").write_text("id\n1\n2\n3\n")


def connect_duckdb() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})


def test_pyarrow_types_survive_parquet_and_the_stream() -> None:
    sizes = pyarrow.DictionaryArray.from_arrays(pyarrow.array([2, 0], "int8"), ["s", "m", "l"], ordered=True)
    columns = {
        "id": [1, 2],
        "elapsed": pyarrow.array([90, None], pyarrow.duration("s")),
        "local": pyarrow.array([0, 1], pyarrow.timestamp("ms", "Europe/Paris")),
        "size": sizes,
        "zones": pyarrow.array([[0], []], pyarrow.list_(pyarrow.timestamp("us", "Asia/Tokyo"))),
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), "in.parquet")
    expected = pyarrow.parquet.read_table("in.parquet")
    spilljoin.join("in.parquet", "keys.csv", on="id", output="out.parquet")
    assert pyarrow.parquet.read_table("out.parquet").equals(expected)
    assert pyarrow.table(spilljoin.join("in.parquet", "keys.csv", on="id")).equals(expected)


def test_polars_types_survive_parquet_and_the_stream() -> None:
    expected = polars.DataFrame(
        {
            "id": [1],
            "wide": polars.Series([-5], dtype=polars.Int128),
            "vector": polars.Series([[1.0, 2.0]], dtype=polars.Array(polars.Float32, 2)),
            "size": polars.Series(["m"], dtype=polars.Enum(["s", "m"])),
            "nothing": [None],
            "elapsed": [datetime.timedelta(seconds=90)],
        }
    )
    expected.write_parquet("in.parquet")
    spilljoin.join("in.parquet", "keys.csv", on="id", output="out.parquet")
    actual = polars.read_parquet("out.parquet")
    assert (actual.schema, actual.rows()) == (expected.schema, expected.rows())
    streamed = polars.DataFrame(spilljoin.join("in.parquet", "keys.csv", on="id")).drop("wide")
    assert (streamed.schema, streamed.rows()) == (expected.drop("wide").schema, expected.drop("wide").rows())


@pytest.mark.parametrize(
    "expression",
    [
        "INTERVAL '14 months 3 days 5 seconds'",
        "[INTERVAL '1 month 2 days']",
        "'00112233-4455-6677-8899-aabbccddeeff'::UUID",
        "'[1]'::JSON",
        "'POINT(1 2)'::GEOMETRY",
        "42::VARIANT",
        "{'a': [1.50, NULL], 'b': {'c': DATE '2024-03-01', 'd': TIMESTAMP '2024-03-01 10:00:00'}, 'e': 'x'}::VARIANT",
    ],
)
def test_duckdb_types_survive_parquet_and_the_stream(expression: str) -> None:
    connection = connect_duckdb()
    connection.sql(f"COPY (SELECT 1 AS id, {expression} AS v) TO 'in.parquet'")
    spilljoin.join("in.parquet", "keys.csv", on="id", output="out.parquet")
    connection.register("stream", spilljoin.join("in.parquet", "keys.csv", on="id"))
    # The members of a variant have no order, so values are compared as JSON.
    query = "SELECT typeof(v), to_json(v) FROM {}"
    results = [connection.sql(query.format(name)).fetchall() for name in ("'in.parquet'", "'out.parquet'", "stream")]
    expected, *actual = [(type_name, json.loads(value)) for [(type_name, value)] in results]
    assert actual == [expected, expected]


def test_int96_timestamp_takes_the_unit_of_its_arrow_schema() -> None:
    values = [{"valid_to": datetime.datetime.fromisoformat("9999-12-31")}]
    table = pyarrow.table({"id": [1], "v": values})
    pyarrow.parquet.write_table(table, "in.parquet", use_deprecated_int96_timestamps=True)
    assert pyarrow.table(spilljoin.join("in.parquet", "keys.csv", on="id"))["v"].to_pylist() == values


def test_arithmetic_on_text_is_a_decimal() -> None:
    table = pyarrow.table(spilljoin.join("keys.csv", "keys.csv", on="id", select="number(id) * 0.5 AS half"))
    assert table["half"].type == pyarrow.decimal128(38, 18)
    assert table["half"][0].as_py() == decimal.Decimal("0.5")


@pytest.mark.parametrize("threads", [1, 64])
def test_page_near_budget_is_read_and_error_names_sufficient_budget(threads: int) -> None:
    table = pyarrow.table({"id": range(50_000), "body": ["x" * 1000] * 50_000})
    one_page = {"use_dictionary": False, "data_page_size": 1 << 30, "max_rows_per_page": 1 << 30}
    pyarrow.parquet.write_table(table, "in.parquet", **one_page)

    def count_rows(memory: str) -> int:
        options = {"on": "id", "output": "out.parquet", "memory": memory, "threads": threads}
        return spilljoin.join("in.parquet", "keys.csv", **options)["rows_out"]

    assert count_rows("64MiB") == 3
    with pytest.raises(spilljoin.Error) as raised:
        count_rows("32MiB")
    assert count_rows(re.findall(r"raise --memory to (\w+)", str(raised.value))[0]) == 3


def test_suggested_budget_has_room_for_large_rows() -> None:
    body = "repeat(md5(i::VARCHAR), CASE WHEN i % 3000 = 7 THEN 40000 ELSE 32 END)"
    connect_duckdb().sql(f"COPY (SELECT i AS id, {body} AS body FROM range(20000) t(i)) TO 'in.parquet'")

    def count_rows(memory: str) -> int:
        return spilljoin.join("in.parquet", "keys.csv", on="id", output="out.parquet", memory=memory)["rows_out"]

    with pytest.raises(spilljoin.Error) as raised:
        count_rows("32MiB")
    assert count_rows(re.findall(r"raise --memory to (\w+)", str(raised.value))[0]) == 3


@pytest.mark.parametrize("row_group_size", [100, 200])
def test_chunks_with_different_dictionaries_stay_readable(row_group_size: int) -> None:
    indexes = pyarrow.array(range(100), "int8")
    chunks = [pyarrow.DictionaryArray.from_arrays(indexes, [f"{prefix}{i}" for i in range(100)]) for prefix in "ab"]
    table = pyarrow.table({"id": [1] * 200, "v": pyarrow.chunked_array(chunks)})
    pyarrow.parquet.write_table(table, "in.parquet", row_group_size=row_group_size)
    spilljoin.join("in.parquet", "keys.csv", on="id", output="out.parquet")
    streamed = pyarrow.table(spilljoin.join("in.parquet", "keys.csv", on="id"))
    for actual in (pyarrow.parquet.read_table("out.parquet"), streamed):
        assert sorted(actual["v"].to_pylist()) == sorted(table["v"].to_pylist())


def test_polars_enums_survive_several_row_groups() -> None:
    size = polars.Enum(["s", "m", "l"])
    schema = polars.Schema({"id": polars.Int64(), "size": size, "sizes": polars.List(size)})
    expected = polars.DataFrame({"id": [1, 2, 3], "size": ["m", "l", "s"], "sizes": [["m"], [], ["l", "s"]]}, schema)
    expected.write_parquet("in.parquet", row_group_size=1)
    spilljoin.join("in.parquet", "keys.csv", on="id", output="out.parquet")
    actual = polars.read_parquet("out.parquet").sort("id")
    assert (actual.schema, actual.rows()) == (expected.schema, expected.rows())


def write_facts(writer: str, path: str) -> None:
    """Writes 100,000 rows of every common type, with nulls, in zstd row groups that are large enough to copy."""
    query = """
        SELECT i % 3 + 1 AS id, nullif(i % 7, 0)::INTEGER AS small, i / 8 AS ratio, (i / 100)::DECIMAL(12, 2) AS price,
            (i / 100)::DECIMAL(30, 2) AS wide, DATE '2020-01-01' + (i % 999)::INTEGER AS day, i % 2 = 0 AS is_even,
            TIMESTAMP '2020-01-01' + to_seconds(i) AS moment, nullif('é' || i % 5, 'é0') AS label,
            repeat(i::VARCHAR, 20) AS note, CASE WHEN i % 9 > 0 THEN [i, NULL] END AS items,
            CASE WHEN i % 4 > 0 THEN {'n': i, 'tags': MAP {'a': i % 5}} END AS details
        FROM range(100000) AS numbers(i)
    """
    connection = connect_duckdb()
    if writer == "duckdb":
        connection.execute(f"COPY ({query}) TO '{path}' (COMPRESSION zstd, ROW_GROUP_SIZE 20000)")
    elif writer == "polars":
        connection.sql(query).pl().write_parquet(path, compression="zstd", row_group_size=20_000)
    else:
        options = {"data_page_version": writer[-3:], "write_page_checksum": True, "data_page_size": 8192}
        table = pyarrow.table(connection.sql(query))
        if "required" in writer:
            fields = [field.with_nullable(table[field.name].null_count > 0) for field in table.schema]
            table = table.cast(pyarrow.schema(fields))
        pyarrow.parquet.write_table(table, path, compression="zstd", row_group_size=20_000, **options)


@pytest.mark.parametrize("how", ["left", "inner"])
@pytest.mark.parametrize("writer", ["duckdb", "polars", "pyarrow 1.0", "pyarrow 2.0", "required 1.0", "required 2.0"])
def test_other_libraries_read_copied_chunks(writer: str, how: str) -> None:
    write_facts(writer, "in.parquet")
    spilljoin.join("in.parquet", "keys.csv", on="id", how=how, order="left", threads=2, output="out.parquet")
    row_group = pyarrow.parquet.read_metadata("out.parquet").row_group(0)
    for index in [1, 3, 5, 8, 9, 10, 11]:
        assert row_group.column(index).compression == "ZSTD"
    assert (row_group.column(1).statistics.min, row_group.column(1).statistics.max) == (1, 6)
    expected = pyarrow.parquet.read_table("in.parquet")
    expected = expected.cast(pyarrow.schema([field.with_nullable(True) for field in expected.schema]))
    assert pyarrow.parquet.read_table("out.parquet", page_checksum_verification=True).equals(expected)
    assert polars.read_parquet("out.parquet").equals(polars.read_parquet("in.parquet"))
    connection = connect_duckdb()
    assert pyarrow.table(connection.sql("FROM 'out.parquet'")).equals(
        pyarrow.table(connection.sql("FROM 'in.parquet'"))
    )


@pytest.mark.parametrize("source", ["file", "pyarrow", "polars"])
def test_other_libraries_read_encoded_vectors(source: str) -> None:
    write_facts("pyarrow 1.0", "in.parquet")
    names = pyarrow.table({"id": [1, 3, 3], "name": ["one", None, "three"]})
    columns = "id,small,ratio,price,wide,day,is_even,moment,label,note"
    facts = polars.read_parquet("in.parquet", columns=columns.split(",")).slice(7)
    facts.write_parquet("in.parquet", row_group_size=20_000)
    table = {"file": "in.parquet", "pyarrow": facts.to_arrow(), "polars": facts}[source]
    options = {"on": "id", "left_where": "small <> 2 OR label IS NULL", "threads": 2}
    spilljoin.join(table, names, output="out.parquet", **options)
    is_selected = (polars.col("small") != 2) | polars.col("label").is_null()
    expected = facts.filter(is_selected).join(polars.DataFrame(names), on="id").sort("ratio", "name")
    for actual in [
        polars.read_parquet("out.parquet"),
        polars.DataFrame(pyarrow.parquet.read_table("out.parquet")),
        connect_duckdb().sql("FROM 'out.parquet'").pl(),
        spilljoin.join(table, names, **options).to_polars(),
    ]:
        assert actual.schema == expected.schema and actual.sort("ratio", "name").equals(expected)


def write_damaged_facts() -> None:
    """Writes in.parquet with a flipped bit in the page that has the `note` of row 39,999."""
    write_facts("pyarrow 1.0", "in.parquet")
    chunk = pyarrow.parquet.read_metadata("in.parquet").row_group(1).column(9)
    damaged = bytearray(Path("in.parquet").read_bytes())
    damaged[chunk.dictionary_page_offset + chunk.total_compressed_size - 1] ^= 1
    Path("in.parquet").write_bytes(damaged)


def test_page_without_a_selected_row_is_not_read() -> None:
    write_damaged_facts()
    rows = spilljoin.join("in.parquet", "keys.csv", on="id", left_where="ratio * 8 = 20001").to_arrow()
    assert rows["note"].to_pylist() == ["20001" * 20]
    with pytest.raises(spilljoin.DataError, match='column "note" is damaged'):
        spilljoin.join("in.parquet", "keys.csv", on="id", left_where="ratio * 8 = 39999").to_arrow()


def test_checksum_of_a_copied_chunk_is_verified() -> None:
    write_damaged_facts()
    with pytest.raises(spilljoin.DataError, match=r'in\.parquet.*column "note" is damaged: a page fails its checksum'):
        spilljoin.join("in.parquet", "keys.csv", on="id", how="left", output="out.parquet")
    assert not Path("out.parquet").exists()
