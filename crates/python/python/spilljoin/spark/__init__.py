"""The same joins on a Spark cluster. Spark schedules, broadcasts, shuffles and retries; the engine does the rest.

>>> stats = spilljoin.spark.join(session, "orders/", "customers/", on="customer", memory="256MiB", output="out/")
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._options import Options, Size, normalize_arguments
from .._stats import issue_warnings
from .._tables import Path
from ._driver import ClusterStats, run_cluster_join

if TYPE_CHECKING:
    from pyspark.sql import SparkSession
    from typing_extensions import Unpack

__all__ = ["ClusterStats", "join"]


def join(
    session: SparkSession,
    left: Path,
    right: Path,
    *,
    output: Path,
    split_size: Size | None = None,
    partitions: int | None = None,
    **options: Unpack[Options],
) -> ClusterStats:
    """Joins two tables into part files in the directory `output`. All workers must see all three at the same paths.

    `memory` is each task's budget. A map task reads about `split_size` of input, and there is a reduce task for each
    of the `partitions`. The other keywords are those of `spilljoin.join`.
    """
    overwrite = options.pop("overwrite", False)
    arguments = normalize_arguments(left, right, output, options)
    stats = run_cluster_join(session.sparkContext, arguments, overwrite, split_size, partitions)
    issue_warnings(stats)
    return stats
