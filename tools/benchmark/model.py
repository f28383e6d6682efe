"""The data model of a benchmark. Every tool's command or query is derived from these descriptions."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Literal

SPILLJOIN = "spilljoin"
DUCKDB, POLARS, CLICKHOUSE, DATAFUSION, GNU_SORT = "duckdb", "polars", "clickhouse", "datafusion", "gnu-sort"
ENGINES = (DUCKDB, POLARS, CLICKHOUSE, DATAFUSION)
POLARS_BIO = "polars-bio"
PYTHON_PEERS = (*ENGINES, POLARS_BIO)
TOOLS = (SPILLJOIN, *PYTHON_PEERS, GNU_SORT)

BUDGET_MIB = 256

Format = Literal["csv", "jsonl", "parquet"]
How = Literal["inner", "left", "right", "full", "semi", "anti"]


@dataclass(frozen=True)
class Filter:
    """Compares a column with `value`, numerically if that is an int. A LIKE pattern must be a prefix and %."""

    column: str
    operator: Literal["=", "<", ">=", "LIKE"]
    value: str | int | date

    def sql(self) -> str:
        if isinstance(self.value, int):
            return f"CAST({self.column} AS BIGINT) {self.operator} {self.value}"
        return f"{self.column} {self.operator} {'DATE ' if isinstance(self.value, date) else ''}'{self.value}'"


@dataclass(frozen=True)
class Join:
    """One join with `table`. Only key columns may have the same name on both sides; only inner joins are filtered."""

    table: str
    left_on: tuple[str, ...]
    right_on: tuple[str, ...]
    how: How = "inner"
    where: Filter | None = None
    asof: tuple[str, str] | None = None
    """Integer columns: take the nearest right row for which left >= right."""


@dataclass(frozen=True, kw_only=True)
class RangeJoin(Join):
    """An inner join of rows whose intervals intersect, and a workload's only join. Its key may be empty.

    Bounds are the integer columns (low, high); a point names one column twice. Both sides may use the same names.
    """

    left_bounds: tuple[str, str]
    right_bounds: tuple[str, str]
    is_half_open: bool = False
    has_disjoint_intervals: bool = False
    """The left rows are points and the right intervals are closed and disjoint, so peers may use an as-of join."""

    @property
    def operator(self) -> str:
        """Compares the low bound of each side with the high bound of the other."""
        return "<" if self.is_half_open else "<="


@dataclass(frozen=True)
class Workload:
    """The rows to produce. With no joins it is a sort.

    A chain is of inner joins, each on a key of the table before it, so that peers may join the small end first.
    """

    table: str
    joins: tuple[Join, ...] = ()
    select: tuple[str, ...] = ()
    order: Literal["left", "key"] | None = None
    sort_on: str | None = None
    indicator: str | None = None
    """Names a column that holds `both`: for inner joins only."""
    output: Format = "csv"

    @property
    def tables(self) -> tuple[str, ...]:
        return (self.table, *(join.table for join in self.joins))

    @property
    def range_join(self) -> RangeJoin | None:
        return next((join for join in self.joins if isinstance(join, RangeJoin)), None)

    @property
    def sequence(self) -> str | None:
        """The column whose values must come out in one exact order."""
        return self.joins[0].left_on[0] if self.order else self.sort_on


@dataclass(frozen=True)
class Baseline:
    """A bound on spilljoin's time, as a multiple of its best time among other cases."""

    cases: tuple[str, ...]
    at_most: float
    per_byte: bool = False


@dataclass(frozen=True)
class Case:
    """One row of the report: a workload, spilljoin's settings for it, and its peers and targets."""

    name: str
    workload: Workload
    memory: int = BUDGET_MIB
    flags: tuple[str, ...] = ()
    piped: bool = False
    peers: tuple[str, ...] = ()
    """Peers to run at the same memory setting, in order of expected speed."""
    unlimited_peers: tuple[str, ...] = ()
    target: float | None = None
    """The minimum ratio of the fastest peer's time to spilljoin's."""
    is_target_unlimited: bool = False
    """Whether `target` applies to the peers with no memory limit."""
    baseline: Baseline | None = None
    within_seconds: float | None = None
    may_refuse: bool = False
    """A forced strategy need not fit the input."""
    is_remote: bool = False
    """The inputs are read from S3, with added latency."""
    larger_than_ram: bool = False
    """Timed once, and the reference rows are computed at the case's memory setting."""


@dataclass(frozen=True)
class Source:
    """An input table on disk."""

    path: Path
    columns: tuple[str, ...]
    size: int
    url: str | None = None
    """The copy on S3 that is read instead."""

    @property
    def is_partitioned(self) -> bool:
        return self.path.suffix == ".hive"

    @property
    def format(self) -> str:
        return {".parquet": "parquet", ".hive": "parquet", ".jsonl": "jsonl"}.get(self.path.suffix, "csv")

    @property
    def pattern(self) -> str:
        shards = "*/*.parquet" if self.is_partitioned else "*.csv"
        return self.url or str(self.path / shards if self.path.is_dir() else self.path)


@dataclass(frozen=True)
class Job:
    """A workload given to one tool at one setting."""

    tool: str
    workload: Workload
    sources: tuple[Source, ...]
    memory: int | None
    """MiB, or no limit."""
    temp_directory: Path
    flags: tuple[str, ...] = ()
    piped: bool = False

    @property
    def output(self) -> Path:
        return self.temp_directory / f"out.{self.workload.output}"
