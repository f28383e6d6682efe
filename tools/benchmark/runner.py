"""Schedules the runs of each case, and verifies the rows behind each reported time."""

import os
import sys
from dataclasses import asdict, dataclass, field, replace

from .cache import ResultCache
from .data import Dataset, list_files
from .launch import Launcher, Measurement
from .machine import Machine
from .model import DUCKDB, SPILLJOIN, Case, Job, Source
from .object_store import upload_source
from .peers import BINNED, list_flag_sets

TIMEOUT_RATIO = 1.5
"""A peer is stopped once it has taken this multiple of the best peer's time."""
REPEAT_RATIO = 1.2
"""A peer is run again only if its first time is below this multiple of the best."""
QUICK_SECONDS, QUICK_RUNS = 0.1, 5
"""Runs this short are noisy and cheap, so they are repeated more often."""
TIMEOUT_SECONDS_PER_SCALE = 150


@dataclass(frozen=True)
class RunOptions:
    tools: tuple[str, ...]
    runs: int
    thorough: bool
    reuse_peers: bool


@dataclass
class CaseResult:
    case: Case
    input_bytes: int
    fingerprint: str
    """The reference's row count and hash."""
    spilljoin: Measurement | None = None
    peers: dict[str, Measurement] = field(default_factory=dict)
    unlimited_peers: dict[str, Measurement] = field(default_factory=dict)


class NoReferenceError(Exception):
    """DuckDB could not produce the rows that all tools are checked against."""


def find_fastest(by_tool: dict[str, Measurement]) -> str | None:
    finished = [tool for tool, measurement in by_tool.items() if measurement.status == "finished"]
    return min(finished, key=lambda tool: by_tool[tool].seconds, default=None)


class Runner:
    def __init__(self, data: Dataset, launcher: Launcher, machine: Machine, method: RunOptions) -> None:
        self.data, self.launcher, self.machine, self.method = data, launcher, machine, method
        self.cache = ResultCache(data.directory / "memo")
        self.timeout = TIMEOUT_SECONDS_PER_SCALE * max(1, data.scale)
        self.comparisons: dict[tuple[Job, tuple[str, ...]], dict[str, Measurement]] = {}

    def run(self, case: Case) -> CaseResult:
        sources = tuple(map(self.data.get_source, case.workload.tables))
        size = sum(source.size for source in sources)
        if size < self.machine.memory_bytes / 2:
            warm_page_cache(sources)
        job = Job(DUCKDB, case.workload, sources, case.memory, self.data.directory / f".scratch-{os.getpid()}")
        result = CaseResult(case, size, self.get_reference(job if case.larger_than_ram else replace(job, memory=None)))
        if case.is_remote:
            job = replace(job, sources=tuple(map(upload_source, sources)))
        runs = 1 if case.larger_than_ram else self.method.runs
        if SPILLJOIN in self.method.tools:
            spilljoin_job = replace(job, tool=SPILLJOIN, flags=case.flags, piped=case.piped)
            result.spilljoin = self.measure_spilljoin(spilljoin_job, result.fingerprint, runs)
        result.peers = self.measure_peers(job, case.peers, result.fingerprint, runs)
        result.unlimited_peers = self.measure_peers(
            replace(job, memory=None), case.unlimited_peers, result.fingerprint, runs
        )
        return result

    def get_reference(self, job: Job) -> str:
        if job.workload.range_join:
            job = replace(job, flags=(BINNED,))
        if cached := self.cache.get(job, "reference"):
            return str(cached)
        measurement, fingerprint = self.launcher.compute_fingerprint(job, self.timeout)
        if measurement.status != "finished" and job.memory:
            return self.get_reference(replace(job, memory=None))
        if measurement.status != "finished":
            raise NoReferenceError(f"DuckDB {measurement.status} on the reference rows: {measurement.note}")
        self.cache.put(job, "reference", value=fingerprint)
        self.cache.put(job, *self.get_cache_key(job), value=fingerprint)
        return fingerprint

    def get_cache_key(self, job: Job) -> tuple[object, ...]:
        return (job.tool, self.machine.versions[job.tool], job.memory, job.flags, job.piped)

    def verify_rows(self, job: Job, expected: str) -> Measurement | None:
        """Returns the failed measurement if the fingerprint of `job` is not `expected`, and otherwise None."""
        if not self.method.thorough and self.cache.get(job, *self.get_cache_key(job)) == expected:
            return None
        measurement, fingerprint = self.launcher.compute_fingerprint(job, self.timeout)
        if measurement.status != "finished":
            return measurement
        if fingerprint != expected:
            return Measurement("failed", note=f"wrong rows: {fingerprint}, not {expected}")
        self.cache.put(job, *self.get_cache_key(job), value=fingerprint)
        return None

    def measure(self, job: Job, limit: float) -> Measurement:
        measurement = self.launcher.measure(job, limit)
        setting = f"{job.memory} MiB" if job.memory else "no limit"
        print(
            f"    {job.tool}, {setting}: {measurement.status} {measurement.note or f'{measurement.seconds:.3f} s'}",
            file=sys.stderr,
        )
        return measurement

    def measure_best(self, job: Job, first: Measurement, runs: int, limit: float) -> Measurement:
        """Returns the minimum time and maximum peak memory over `runs` runs, or the first failure."""
        best = first
        for _ in range(runs - 1 if first.status == "finished" else 0):
            repetition = self.measure(job, limit)
            if repetition.status == "failed":
                return repetition
            if repetition.status == "finished":
                seconds, peak = min(best.seconds, repetition.seconds), max(best.peak_bytes, repetition.peak_bytes)
                best = replace(best, seconds=seconds, peak_bytes=peak)
        return best

    def measure_spilljoin(self, job: Job, expected: str, runs: int) -> Measurement:
        if failure := self.verify_rows(job, expected):
            return failure
        first = self.measure(job, self.timeout)
        return replace(self.measure_best(job, first, get_run_count(first, runs), self.timeout), checked=True)

    def measure_peers(self, job: Job, peers: tuple[str, ...], expected: str, runs: int) -> dict[str, Measurement]:
        selected = tuple(peer for peer in peers if peer in self.method.tools)
        versions = sorted((peer, self.machine.versions[peer]) for peer in selected)
        key = ("times", job.memory, versions, self.launcher.to_file, self.machine.hardware)
        if self.method.reuse_peers:
            return {tool: Measurement(**saved) for tool, saved in (self.cache.get(job, *key) or {}).items()}
        if selected and (job, selected) not in self.comparisons:
            by_tool = self.comparisons[job, selected] = self.compare_peers(job, selected, expected, runs)
            self.cache.put(job, *key, value={tool: asdict(measurement) for tool, measurement in by_tool.items()})
        return self.comparisons.get((job, selected), {})

    def compare_peers(self, job: Job, peers: tuple[str, ...], expected: str, runs: int) -> dict[str, Measurement]:
        by_tool: dict[str, Measurement] = {}
        jobs: dict[str, Job] = {}
        for tool in peers:
            fastest = find_fastest(by_tool)
            limit = by_tool[fastest].seconds * TIMEOUT_RATIO if fastest and not self.method.thorough else self.timeout
            for flags in list_flag_sets(tool, job.memory):
                jobs[tool] = replace(job, tool=tool, flags=flags)
                by_tool[tool] = self.measure(jobs[tool], limit)
                if by_tool[tool].status != "failed":
                    break
            if not fastest or self.method.thorough or by_tool[tool].seconds < by_tool[fastest].seconds * REPEAT_RATIO:
                by_tool[tool] = self.measure_best(jobs[tool], by_tool[tool], get_run_count(by_tool[tool], runs), limit)
        winner = find_fastest(by_tool)
        for tool, measurement in by_tool.items():
            if tool == winner or (self.method.thorough and measurement.status == "finished"):
                if failure := self.verify_rows(jobs[tool], expected):
                    # The other peers' timeouts may derive from this invalid time, so compare them again.
                    return {
                        **self.compare_peers(job, tuple(peer for peer in peers if peer != tool), expected, runs),
                        tool: failure,
                    }
                by_tool[tool] = replace(measurement, checked=True)
        return by_tool


def get_run_count(first: Measurement, runs: int) -> int:
    return max(runs, QUICK_RUNS) if runs > 1 and first.seconds < QUICK_SECONDS else runs


def warm_page_cache(sources: tuple[Source, ...]) -> None:
    """Reads `sources` into the page cache, so that the first tool to run has no extra I/O cost."""
    buffer = bytearray(1 << 20)
    for path in (path for source in sources for path in list_files(source.path)):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
