"""Polars, on its streaming engine."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..model import Filter, Job, Join, RangeJoin, Source

if TYPE_CHECKING:
    from polars import LazyFrame


def prepare(job: Job) -> Callable[[], object]:
    os.environ["POLARS_OOC_SPILL_DIR"] = str(job.temp_directory / "polars")
    if job.memory:
        os.environ["POLARS_OOC_MEMORY_BUDGET_MB"] = str(job.memory)
    # Polars reads its settings from the environment as it loads.
    import polars

    from .polars_ranges import join_ranges

    def scan(source: Source, where: Filter | None) -> "LazyFrame":
        schema = dict.fromkeys(source.columns, polars.String)
        if source.format == "parquet":
            frame = polars.scan_parquet(source.pattern, hive_partitioning=source.is_partitioned)
        elif source.format == "jsonl":
            frame = polars.scan_ndjson(source.pattern, schema=schema)
        else:
            frame = polars.scan_csv(source.pattern, schema=schema)
        if where and where.operator == "LIKE":
            return frame.filter(polars.col(where.column).str.starts_with(str(where.value).removesuffix("%")))
        return frame.filter(polars.sql_expr(where.sql())) if where else frame

    def apply_join(left: "LazyFrame", right: "LazyFrame", join: Join) -> "LazyFrame":
        if isinstance(join, RangeJoin):
            return join_ranges(left, right, join)
        if not join.asof:
            shared = join.left_on == join.right_on
            both = left.join(right, left_on=join.left_on, right_on=join.right_on, how=join.how, coalesce=shared)
            # A right join moves its key behind the left table's columns.
            return both.select(*join.left_on, polars.exclude(join.left_on)) if join.how == "right" else both
        left_time, right_time = join.asof
        nearest = (
            left.cast({left_time: polars.Int64})
            .sort(left_time)
            .join_asof(
                right.cast({right_time: polars.Int64}).sort(right_time),
                left_on=left_time,
                right_on=right_time,
                by_left=join.left_on,
                by_right=join.right_on,
                coalesce=False,
                check_sortedness=False,
            )
        )
        return nearest.drop_nulls(right_time)

    def run_query() -> None:
        workload = job.workload
        filters = (None, *(join.where for join in workload.joins))
        *lefts, frame = map(scan, job.sources, filters)
        for left, join in reversed(list(zip(lefts, workload.joins, strict=True))):
            frame = apply_join(left, frame, join)
        if workload.select:
            frame = frame.select(workload.select)
        if workload.output == "csv":
            frame.sink_csv(job.output, maintain_order=False, engine="streaming")
        elif workload.output == "jsonl":
            frame.sink_ndjson(job.output, maintain_order=False, engine="streaming")
        else:
            frame.sink_parquet(job.output, compression="snappy", maintain_order=False, engine="streaming")

    return run_query
