"""DuckDB."""

from collections.abc import Callable

import duckdb

from ..model import Job, Source
from . import BINNED
from .dialect import Dialect
from .sql import build_query, quote

OUTPUTS = {"csv": "FORMAT csv, HEADER", "jsonl": "FORMAT json", "parquet": "FORMAT parquet, COMPRESSION snappy"}


def scan(source: Source) -> str:
    path, text_columns = quote(source.pattern), dict.fromkeys(source.columns, "VARCHAR")
    if source.format == "parquet":
        return f"read_parquet({path})"
    if source.format == "jsonl":
        return f"read_ndjson({path}, columns = {text_columns})"
    # Sniffing gives the planner a row count; with declared columns it assumes a tiny table.
    return f"""read_csv({path}, header = true, delim = ',', quote = '"', escape = '"', all_varchar = true)"""


def prepare(job: Job) -> Callable[[], object]:
    connection = duckdb.connect()
    connection.execute("SET enable_progress_bar = false")
    connection.execute(f"SET temp_directory = {quote(job.temp_directory / 'duckdb')}")
    connection.execute(f"SET preserve_insertion_order = {job.workload.order == 'left'}")
    # The nested-loop plan for an as-of join is extremely slow if the planner underestimates a table.
    connection.execute("SET asof_loop_join_threshold = 0")
    if job.workload.range_join and BINNED not in job.flags:
        # The default with an equality is a hash join, which tests every pair with equal keys.
        connection.execute("SET prefer_range_joins = true")
        # The merge join that it would choose for a small table fails on an equality.
        connection.execute("SET merge_join_threshold = 0")
    if job.memory:
        connection.execute(f"SET memory_limit = '{job.memory}MiB'")
    select = build_query(job, Dialect(scan, build_side="right", sided_semi_joins=False))
    options = OUTPUTS[job.workload.output]
    return lambda: connection.execute(f"COPY ({select}) TO {quote(job.output)} ({options}, USE_TMP_FILE false)")
