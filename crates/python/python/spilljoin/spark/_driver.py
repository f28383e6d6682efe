"""Runs the stages of a join as Spark jobs."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from .. import _native
from .._errors import Error, FileError, UsageError
from .._options import Size
from .._stats import Stats
from . import _tasks
from ._output import OutputDirectory
from ._splits import FileInfo, SplitPoint, SplitSearch, TaskInput, assign_splits
from ._tasks import Broadcast, ExchangePlan, Job, PartialBroadcast, RequestSource

if TYPE_CHECKING:
    from pyspark import RDD, SparkContext

Item = TypeVar("Item")

MIB = 1 << 20
MIN_SPLIT_BYTES = 16 * MIB
MAX_SPLIT_BYTES = 1024 * MIB
PARTITION_BYTES = 1024 * MIB
# Several tasks for each core balance the work.
TASKS_PER_CORE = 2
# The approximate number of partial broadcasts that each level of the tree reduction merges.
MERGE_FAN_IN = 16


class ClusterStats(Stats):
    """The statistics of a cluster join. The memory figures are those of one task, and empty rows are not counted."""

    shuffled_bytes: int
    broadcast_bytes: int
    tasks: dict[str, int]


def run_cluster_join(
    context: SparkContext, source: RequestSource, overwrite: bool, split_size: Size | None, partitions: int | None
) -> ClusterStats:
    """Runs the join that `source` describes, and commits its output directory."""
    start_time = time.monotonic()
    request = source.create_request()
    stats_path = request.stats_path
    split_bytes = None if split_size is None else _native.parse_size(str(split_size))
    if str(request.output_path) == "-":
        raise UsageError("a cluster writes part files, not standard output\n  help: name a directory with --output")
    for name, value in (("split_size", split_bytes), ("partitions", partitions)):
        if value is not None and value < 1:
            raise UsageError(f"{name} must be at least 1")

    join = _native.ClusterJoin(request, os.getcwd())
    files = json.loads(join.list_files())
    input_paths = [file["name"] for side in files for file in side]
    if stats_path and stats_path.exists() and any(map(stats_path.samefile, input_paths)):
        raise UsageError(f"{stats_path}: this input is also an output\n  help: name another file", str(stats_path))
    with OutputDirectory(request.output_path, request.output_format, overwrite, input_paths) as output:
        driver = Driver(context, join, Job(source, os.getcwd(), _tasks.compute_fingerprint(join), output.staging))
        stats = driver.run_stages(files, split_bytes, partitions)
        stats["seconds"] = time.monotonic() - start_time
        if stats_path:
            try:
                stats_path.write_text(json.dumps(stats, indent=2) + "\n")
            except OSError as error:
                raise FileError(f"{stats_path}: cannot write it: {error.strerror}", str(stats_path)) from error
        output.commit()
    return stats


class Driver:
    def __init__(self, context: SparkContext, join: _native.ClusterJoin, job: Job) -> None:
        self.context = context
        self.join = join
        self.job = job
        self.stage_seconds: dict[str, float] = {}
        self.task_counts: dict[str, int] = {}

    def run_stages(
        self, files: list[list[FileInfo]], split_bytes: int | None, partition_count: int | None
    ) -> ClusterStats:
        plan_path = self.job.staging.get_part_path("plan")
        candidates: list[ExchangePlan] = json.loads(self.join.list_exchange_plans(plan_path))
        min_task_count = TASKS_PER_CORE * self.context.defaultParallelism
        bytes_per_task = sum(file["bytes"] for side in files for file in side) // min_task_count
        split_bytes = split_bytes or min(max(bytes_per_task, MIN_SPLIT_BYTES), MAX_SPLIT_BYTES)
        tasks = assign_splits(files, split_bytes, self.find_split_points)

        for exchange in candidates:
            broadcast, build_metrics = self.build_broadcast(exchange, tasks[exchange["build_side"]])
            if broadcast is not None:
                break
        else:
            raise Error("internal error: no exchange plan has a broadcast that fits")

        build_side, probe_side = exchange["build_side"], 1 - exchange["build_side"]
        if exchange["has_shuffle"]:
            partition_count = partition_count or max(min_task_count, exchange["record_bytes"] // PARTITION_BYTES)
            metrics = self.run_shuffle(exchange, broadcast, tasks[build_side] + tasks[probe_side], partition_count)
        else:
            metrics = [build_metrics, *self.probe_broadcast(exchange, broadcast, tasks[probe_side])]

        text, shuffled_bytes = self.join.finish(json.dumps(exchange), plan_path, _native.merge_metrics(metrics))
        stats: ClusterStats = json.loads(text)
        stats["shuffled_bytes"] = shuffled_bytes
        stats["broadcast_bytes"] = len(broadcast)
        stats["tasks"] = self.task_counts
        row_counts = [table["rows_read"] for table in stats["inputs"]]
        stage_rows = {"split": 0, "summarise": row_counts[build_side], "probe": row_counts[probe_side]}
        stats["stages"] = [
            {"name": name, "rows": stage_rows.get(name, sum(row_counts)), "seconds": seconds}
            for name, seconds in self.stage_seconds.items()
        ]
        for table in stats["inputs"]:
            table["empty_rows"] = None
        return stats

    def find_split_points(self, searches: list[SplitSearch]) -> list[SplitPoint]:
        with self.track_stage("split", split=len(searches)):
            return self.parallelize(searches).map(partial(_tasks.find_split_point, self.job)).collect()

    def build_broadcast(self, exchange: ExchangePlan, tasks: list[TaskInput]) -> PartialBroadcast:
        if not exchange["broadcast_bytes"]:
            return b"", _tasks.EMPTY_METRICS
        # Each further level of the reduction is a shuffle, which the parts of one small table do not need.
        depth = 1
        while exchange["algorithm"] != "replicated" and MERGE_FAN_IN**depth < len(tasks):
            depth += 1
        with self.track_stage("summarise", summarise=len(tasks)):
            broadcasts = self.parallelize(tasks).map(partial(_tasks.build_broadcast, self.job, exchange))
            return broadcasts.treeReduce(partial(_tasks.merge_broadcasts, self.job, exchange), depth)

    def probe_broadcast(self, exchange: ExchangePlan, value: bytes, tasks: list[TaskInput]) -> list[str]:
        with self.track_stage("probe", map=len(tasks)), self.create_broadcast(value) as broadcast:
            return self.parallelize(tasks).map(partial(_tasks.probe_broadcast, self.job, exchange, broadcast)).collect()

    def run_shuffle(
        self, exchange: ExchangePlan, value: bytes, tasks: list[TaskInput], partition_count: int
    ) -> list[str]:
        stage = self.track_stage("map and reduce", map=len(tasks), reduce=partition_count)
        with stage, self.create_broadcast(value) as broadcast:
            write_shuffle = partial(_tasks.write_shuffle, self.job, exchange, broadcast, partition_count)
            partitions = self.parallelize(tasks).flatMap(write_shuffle).partitionBy(partition_count, int)
            return partitions.mapPartitionsWithIndex(partial(_tasks.reduce_partition, self.job, exchange)).collect()

    def parallelize(self, items: list[Item]) -> RDD[Item]:
        """Returns an RDD with one partition for each item."""
        return self.context.parallelize(items, len(items))

    @contextlib.contextmanager
    def create_broadcast(self, value: bytes) -> Iterator[Broadcast]:
        broadcast = self.context.broadcast(value)
        try:
            yield broadcast
        finally:
            broadcast.destroy()

    @contextlib.contextmanager
    def track_stage(self, name: str, **task_counts: int) -> Iterator[None]:
        """Times a Spark job, and raises the first error that its tasks recorded."""
        start_time = time.monotonic()
        yield
        self.job.staging.raise_first_error()
        self.stage_seconds[name] = self.stage_seconds.get(name, 0) + time.monotonic() - start_time
        for kind, count in task_counts.items():
            self.task_counts[kind] = self.task_counts.get(kind, 0) + count
