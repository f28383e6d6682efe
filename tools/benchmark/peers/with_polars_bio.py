"""polars-bio, which has only range joins. It runs in a virtual environment of its own."""

import os
import warnings
from collections.abc import Callable

from ..model import Job, Source

CONSTANT_KEY = "constant_key"
ALGORITHM = "Lapper"
"""On these inputs it is faster than SuperIntervals and than the default, Coitrees."""


def prepare(job: Job) -> Callable[[], object]:
    join = job.workload.range_join
    if not join:
        raise NotImplementedError("polars-bio has only range joins")
    # The progress bar reads this variable on import.
    os.environ["TQDM_DISABLE"] = "1"
    import polars
    import polars_bio

    # The default is one partition, and so one thread.
    polars_bio.set_option("datafusion.execution.target_partitions", len(os.sched_getaffinity(0)))
    polars_bio.set_option("datafusion.bio.coordinate_system_zero_based", join.is_half_open)
    # It warns that a CSV file has no coordinate system, and then uses that option.
    warnings.simplefilter("ignore", UserWarning)

    def scan(source: Source, bounds: tuple[str, str]) -> polars.LazyFrame:
        schema = {name: polars.Int32 if name in bounds else polars.String for name in source.columns}
        frame = polars.scan_csv(source.pattern, schema=schema)
        return frame if join.left_on else frame.with_columns(polars.lit("").alias(CONSTANT_KEY))

    def run_query() -> None:
        left, right = job.sources
        pairs = polars_bio.overlap(
            scan(left, join.left_bounds),
            scan(right, join.right_bounds),
            cols1=[*(join.left_on or [CONSTANT_KEY]), *join.left_bounds],
            cols2=[*(join.right_on or [CONSTANT_KEY]), *join.right_bounds],
            algorithm=ALGORITHM,
        )
        columns = [
            *(f"{name}_1" for name in left.columns),
            *(f"{name}_2" for name in right.columns if name not in join.right_on),
        ]
        pairs.select(columns).sink_csv(job.output, maintain_order=False, engine="streaming")

    return run_query
