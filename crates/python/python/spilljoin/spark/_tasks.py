"""The functions that run on the workers. Each is safe to run twice, or after its job has ended."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol, TypeAlias, TypedDict, cast

from .. import _native
from .._errors import BudgetError, DataError, UsageError
from ._output import ErrorRank, StagingDirectory
from ._splits import SplitPoint, SplitSearch, TaskInput

# The broadcast of some build rows, unless it exceeded its memory, and the metrics of reading them.
PartialBroadcast: TypeAlias = tuple[bytes | None, str]
# A partition, and either part of a run or a map task's metrics. The shuffle delivers both exactly once.
Message: TypeAlias = tuple[int, bytes | str]

EMPTY_METRICS = _native.merge_metrics([])
# One machine reads the build side, then the probe side, and then merges. Errors are ranked in the same order.
BUILD_PHASE, PROBE_PHASE, MERGE_PHASE = range(3)


class RequestSource(Protocol):
    """A picklable and hashable description of a join, from which each process builds the same request."""

    def __hash__(self) -> int: ...

    def create_request(self) -> _native.JoinRequest: ...


class Job(NamedTuple):
    source: RequestSource
    working_directory: str
    fingerprint: str
    staging: StagingDirectory


class ExchangePlan(TypedDict):
    algorithm: str
    build_side: int
    broadcast_bytes: int
    has_shuffle: bool
    record_bytes: int


class Broadcast(Protocol):
    @property
    def value(self) -> bytes: ...


def compute_fingerprint(join: _native.ClusterJoin) -> str:
    return hashlib.sha256(join.list_files().encode()).hexdigest()


@functools.lru_cache(maxsize=1)
def open_join(job: Job) -> _native.ClusterJoin:
    """Opens the inputs. That reads every file's header, so a worker caches the result for all its tasks."""
    join = _native.ClusterJoin(job.source.create_request(), job.working_directory)
    if compute_fingerprint(join) != job.fingerprint:
        raise DataError(
            "a worker sees other input files than the driver did\n"
            "  help: keep the inputs unchanged, on a file system that all workers share"
        )
    return join


@contextlib.contextmanager
def capture_errors(job: Job, rank: ErrorRank) -> Iterator[None]:
    """Records an error that a retry cannot fix, for the driver to raise. Any other error propagates to Spark."""
    try:
        yield
    except BaseException as error:
        open_join.cache_clear()
        if not isinstance(error, DataError | BudgetError | UsageError):
            raise
        job.staging.record_error(rank, error)


def get_error_rank(exchange: ExchangePlan, task: TaskInput) -> ErrorRank:
    """The splits of a Parquet file interleave, so they have the same rank."""
    first = task.splits[0]
    phase = BUILD_PHASE if task.side == exchange["build_side"] else PROBE_PHASE
    return phase, first["file_index"], first["start"]["offset"] if "start" in first else 0


def serialize_task(job: Job, exchange: ExchangePlan, task: TaskInput, name: str, writes_header: bool = False) -> str:
    path = job.staging.get_part_path(f"{name}-{task.task_index:05}")
    return json.dumps({"exchange": exchange, **task._asdict(), "output_path": path, "writes_header": writes_header})


def find_split_point(job: Job, search: SplitSearch) -> SplitPoint:
    point: SplitPoint = {"start_offset": None, "end": None}
    with capture_errors(job, (BUILD_PHASE, 0, 0)):
        point = cast(SplitPoint, json.loads(open_join(job).find_split_point(json.dumps(search._asdict()))))
    return point


def build_broadcast(job: Job, exchange: ExchangePlan, task: TaskInput) -> PartialBroadcast:
    with capture_errors(job, rank := get_error_rank(exchange, task)):
        if not job.staging.has_error_before(rank):
            return open_join(job).build_broadcast(serialize_task(job, exchange, task, "plan"))
    return None, EMPTY_METRICS


def merge_broadcasts(
    job: Job, exchange: ExchangePlan, first: PartialBroadcast, second: PartialBroadcast
) -> PartialBroadcast:
    with capture_errors(job, (MERGE_PHASE, 0, 0)):
        if first[0] is not None and second[0] is not None:
            merged = open_join(job).merge_broadcasts(json.dumps(exchange), first[0], second[0])
            return merged, _native.merge_metrics([first[1], second[1]])
    return None, EMPTY_METRICS


def probe_broadcast(job: Job, exchange: ExchangePlan, broadcast: Broadcast, task: TaskInput) -> str:
    with capture_errors(job, rank := get_error_rank(exchange, task)):
        if not job.staging.has_error_before(rank):
            serialized = serialize_task(job, exchange, task, "m", task.task_index == 0)
            return open_join(job).map(serialized, broadcast.value, 1)[1]
    return EMPTY_METRICS


def write_shuffle(
    job: Job, exchange: ExchangePlan, broadcast: Broadcast, partition_count: int, task: TaskInput
) -> Iterator[Message]:
    with capture_errors(job, rank := get_error_rank(exchange, task)):
        if not job.staging.has_error_before(rank):
            serialized = serialize_task(job, exchange, task, f"m{task.side}")
            messages, metrics = open_join(job).map(serialized, broadcast.value, partition_count)
            yield task.task_index % partition_count, metrics
            yield from messages


def reduce_partition(job: Job, exchange: ExchangePlan, partition: int, messages: Iterable[Message]) -> Iterator[str]:
    task_metrics = []

    def filter_run_messages() -> Iterator[bytes]:
        for _, message in messages:
            if isinstance(message, str):
                task_metrics.append(message)
            else:
                yield message

    with capture_errors(job, rank := (MERGE_PHASE, partition, 0)):
        if not job.staging.has_error_before(rank):
            task = TaskInput(exchange["build_side"], partition, [])
            serialized = serialize_task(job, exchange, task, "r", partition == 0)
            task_metrics.append(open_join(job).reduce(serialized, filter_run_messages()))
            yield _native.merge_metrics(task_metrics)
