"""Directory outputs, as other readers see them."""

from pathlib import Path

import duckdb
import pytest
from tables import PARTITION_VALUES, write_partitioned

import spilljoin


@pytest.mark.parametrize(
    ("reader", "options"),
    [
        ("read_csv", {"output_format": "csv"}),
        ("read_json", {"output_format": "jsonl"}),
        ("read_parquet", {"output_format": "parquet"}),
        ("read_parquet", {"output_format": "parquet", "parquet_compression": "zstd"}),
        ("read_parquet", {"output_format": "parquet", "parquet_compression": "none"}),
    ],
)
def test_duckdb_reads_partition_values_unchanged(reader, options):
    write_partitioned("out/", **options)
    query = f"SELECT zone FROM {reader}('out/*/part-*', hive_partitioning = true) ORDER BY CAST(id AS INTEGER)"
    assert [zone for (zone,) in duckdb.sql(query).fetchall()] == PARTITION_VALUES


def test_earlier_result_is_replaced_only_on_request():
    write_partitioned("out/")
    with pytest.raises(spilljoin.UsageError, match="--overwrite"):
        write_partitioned("out/")
    write_partitioned("out/", overwrite=True, max_file_size="1MiB")
    assert len(list(Path("out").glob("*/part-*.csv"))) == len(PARTITION_VALUES)


@pytest.mark.parametrize("option", [{"partition_by": "customer"}, {"max_file_size": "1MiB"}, {"overwrite": True}])
def test_directory_options_need_a_directory(option):
    with pytest.raises(spilljoin.UsageError, match="not to a stream"):
        spilljoin.join("orders.csv", "customers.csv", on="customer", **option)
    with pytest.raises(spilljoin.UsageError, match="ends with /"):
        spilljoin.join("orders.csv", "customers.csv", on="customer", output="out.csv", **option)
