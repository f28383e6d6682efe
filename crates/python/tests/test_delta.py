"""Delta tables that the deltalake package writes and changes, compared with its own reader."""

import datetime
import decimal
from pathlib import Path

import pyarrow
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake

import spilljoin

pytestmark = pytest.mark.filterwarnings("ignore:.*has no rows")


@pytest.fixture(autouse=True)
def write_one_row(example_directory: None) -> None:
    Path("one_row.csv").write_text("unused\n1\n")


def read_table(version: int | None = None) -> pyarrow.Table:
    rows = spilljoin.join("t", "one_row.csv", how="cross", table_version=version)
    return pyarrow.table(rows).drop_columns("unused").sort_by("id")


def assert_every_version_matches() -> None:
    for version in range(DeltaTable("t").version() + 1):
        query = QueryBuilder().register("t", DeltaTable("t", version=version)).execute("SELECT * FROM t ORDER BY id")
        expected, actual = pyarrow.table(query.read_all()), read_table(version)
        assert actual.column_names == [field.name for field in DeltaTable("t", version=version).schema().fields]
        assert actual.to_pylist() == expected.to_pylist(), f"version {version}"


def create_rows(ids: range) -> pyarrow.Table:
    return pyarrow.table(
        {
            "id": list(ids),
            "region": [[None, "north", "a/b c=%41"][n % 3] for n in ids],
            "amount": [decimal.Decimal(n) / 4 for n in ids],
            "address": [{"city": f"c{n}", "codes": [n, None]} if n % 4 else None for n in ids],
        },
        pyarrow.schema(
            {
                "id": pyarrow.int64(),
                "region": pyarrow.string(),
                "amount": pyarrow.decimal128(9, 2),
                "address": pyarrow.struct({"city": pyarrow.string(), "codes": pyarrow.list_(pyarrow.int32())}),
            }
        ),
    )


@pytest.mark.parametrize("partition_by", [None, ["region"]])
@pytest.mark.parametrize("configuration", [None, {"delta.enableDeletionVectors": "true"}])
def test_updates_deletes_and_compaction(partition_by: list[str] | None, configuration: dict[str, str] | None) -> None:
    write_deltalake("t", create_rows(range(30)), partition_by=partition_by, configuration=configuration)
    write_deltalake("t", create_rows(range(30, 60)), mode="append")
    DeltaTable("t").update({"amount": "amount + 1"}, predicate="id % 5 = 0")
    DeltaTable("t").delete("id % 7 = 0")
    DeltaTable("t").create_checkpoint()
    merger = DeltaTable("t").merge(create_rows(range(55, 70)), "s.id = t.id", source_alias="s", target_alias="t")
    merger.when_matched_update_all().when_not_matched_insert_all().execute()
    DeltaTable("t").optimize.compact()
    DeltaTable("t").restore(2)
    write_deltalake("t", create_rows(range(3)), mode="overwrite")
    DeltaTable("t").delete()
    assert_every_version_matches()
    assert [read_table(version).num_rows for version in (1, 3, None)] == [60, 51, 0]


def test_schema_evolution_adds_columns_and_struct_members() -> None:
    write_deltalake("t", create_rows(range(5)))
    rows = {"id": [9], "address": [{"street": "s", "city": "c"}], "added": [datetime.date(2024, 2, 29)]}
    write_deltalake("t", pyarrow.table(rows), mode="append", schema_mode="merge")
    write_deltalake("t", pyarrow.table({"name": ["x"], "id": [1]}), mode="overwrite", schema_mode="overwrite")
    assert_every_version_matches()
    assert read_table(1).to_pylist()[1]["address"] == {"city": "c1", "codes": [1, None], "street": None}


@pytest.mark.parametrize("is_partitioned", [False, True])
def test_types_survive_as_stored_and_as_partition_columns(is_partitioned: bool) -> None:
    time = datetime.datetime(2024, 2, 29, 1, 2, 3, 456789)
    columns = {
        "tiny": pyarrow.array([-8, None], pyarrow.int8()),
        "flag": [True, None],
        "single": pyarrow.array([1.1, None], pyarrow.float32()),
        "double": [-2.5e-9, None],
        "price": pyarrow.array([decimal.Decimal("12.50"), None], pyarrow.decimal128(20, 2)),
        "day": [datetime.date(1969, 12, 31), None],
        "local": [time, None],
        "zoned": pyarrow.array([time, None], pyarrow.timestamp("us", "UTC")),
        "text": ["é 'x'", None],
    }
    tags = pyarrow.array([[("a", b"\xff")], None], pyarrow.map_(pyarrow.string(), pyarrow.binary()))
    expected = pyarrow.table({**columns, "id": [1, 2], "tags": tags})
    write_deltalake("t", expected, partition_by=list(columns) if is_partitioned else None)
    actual = read_table()
    assert actual.to_pylist() == expected.to_pylist()
    assert actual.select(list(columns)).schema == expected.select(list(columns)).schema


def test_filename_column_applies_only_to_files() -> None:
    write_deltalake("t", pyarrow.table({"id": [1]}))
    keys = pyarrow.table({"id": [1]})
    rows = pyarrow.table(spilljoin.join("t", keys, on="id", filename_column="file", table_version=0)).to_pylist()
    assert rows == [{"id": 1, "file": str(next(Path("t").glob("*.parquet")))}]
    with pytest.raises(spilljoin.Error, match="has no files"):
        pyarrow.table(spilljoin.join("t", keys, on="id", right_filename_column="file"))
