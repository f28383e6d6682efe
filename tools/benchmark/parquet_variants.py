"""Variants of the TPC-H Parquet files, named TABLE.VARIANT.parquet: other writers, codecs, keys and types."""

from pathlib import Path

import duckdb
import polars
import pyarrow.parquet

WRITERS = ("pyarrow", "polars", "zstd")
"""The same rows as pyarrow and Polars write them by default, and as DuckDB does with zstd."""

PARTITION_COLUMN = "ship_month"
SHIP_MONTH = f"strftime(l_shipdate, '%Y-%m') AS {PARTITION_COLUMN}"

QUERIES = {
    "lineitem.months": f"""
        SELECT DISTINCT {SHIP_MONTH}, printf('%d-Q%d', year(l_shipdate), quarter(l_shipdate)) AS ship_quarter
        FROM source""",
    "orders.named": "SELECT * EXCLUDE (o_custkey), printf('Customer#%09d', o_custkey) AS o_custname FROM source",
    "orders.few": "FROM source WHERE hash(o_orderkey) % 10000 = 0",
    "orders.nulls": """
        SELECT * REPLACE (
            if(hash(o_orderkey, 1) % 10 = 0, NULL, o_custkey) AS o_custkey,
            if(hash(o_orderkey, 2) % 3 = 0, NULL, o_totalprice) AS o_totalprice,
            if(hash(o_orderkey, 3) % 3 = 0, NULL, o_orderdate) AS o_orderdate,
            if(hash(o_orderkey, 4) % 2 = 0, NULL, o_comment) AS o_comment
        ) FROM source""",
    "orders.nested": """
        SELECT
            o_orderkey,
            o_custkey,
            {'date': o_orderdate, 'clerk': o_clerk, 'price': o_totalprice} AS o_details,
            string_split(o_comment, ' ') AS o_words
        FROM source""",
}


def write_variant(name: str, source: Path, target: Path) -> None:
    """Writes the variant `name`, such as orders.nulls, of the table in `source`."""
    if name.endswith(".pyarrow"):
        pyarrow.parquet.write_table(pyarrow.parquet.read_table(source), target)
    elif name.endswith(".polars"):
        polars.scan_parquet(source).sink_parquet(target)
    else:
        query, codec = ("FROM source", "zstd") if name.endswith(".zstd") else (QUERIES[name], "snappy")
        with duckdb.connect() as connection:
            connection.read_parquet(str(source)).create_view("source")
            connection.execute(
                f"COPY ({query}) TO $target (FORMAT parquet, COMPRESSION {codec})", {"target": str(target)}
            )


def write_partitions(source: Path, target: Path) -> None:
    """Writes the line items in `source` as Hive partitions by ship month."""
    with duckdb.connect() as connection:
        connection.read_parquet(str(source)).create_view("source")
        options = f"FORMAT parquet, PARTITION_BY ({PARTITION_COLUMN})"
        connection.execute(f"COPY (SELECT *, {SHIP_MONTH} FROM source) TO $target ({options})", {"target": str(target)})
