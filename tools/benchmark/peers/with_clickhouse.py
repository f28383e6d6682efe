"""ClickHouse, embedded through chdb."""

import os
from collections.abc import Callable

import chdb.session

from ..model import Job, Source
from .dialect import Dialect
from .sql import build_query, quote

FORMATS = {"csv": "CSVWithNames", "jsonl": "JSONEachRow", "parquet": "Parquet"}


def scan(source: Source) -> str:
    structure = "auto" if source.format == "parquet" else ", ".join(f"`{name}` String" for name in source.columns)
    layout = f"{FORMATS[source.format]}, {quote(structure)}"
    if source.url:
        url = source.url.replace("s3:/", os.environ["AWS_ENDPOINT_URL"])
        keys = (os.environ[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))
        return f"s3({', '.join(map(quote, (url, *keys)))}, {layout})"
    return f"file({quote(source.pattern)}, {layout})"


def prepare(job: Job) -> Callable[[], object]:
    session = chdb.session.Session(str(job.temp_directory / "clickhouse"))
    settings = {
        # By default ClickHouse trims values, and so returns other rows than it was given.
        "input_format_csv_trim_whitespaces": 0,
        "schema_inference_make_columns_nullable": 0,
        "output_format_parquet_compression_method": "'snappy'",
        "max_bytes_before_external_join": (job.memory or 0) << 20,
    }
    if (join := job.workload.range_join) and not join.has_disjoint_intervals:
        # The default with an equality is a hash join, which tests every pair with equal keys.
        settings["join_algorithm"] = "'inequality,hash'"
    session.query("SET " + ", ".join(f"{name} = {value}" for name, value in settings.items()))
    select = build_query(job, Dialect(scan, build_side="right", asof_needs_key=True))
    sink = f"file({quote(job.output)}, {FORMATS[job.workload.output]})"
    return lambda: session.query(f"INSERT INTO FUNCTION {sink} {select}")
