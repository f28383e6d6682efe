"""The statistics of a join, as `--stats` writes them."""

import warnings
from typing import TypedDict

from ._errors import JoinWarning


class InputStats(TypedDict):
    name: str
    files_read: int
    files_pruned: int
    rows_read: int
    rows_filtered_out: int
    rows_dropped_for_later_steps: int
    empty_rows: int | None
    bad_rows: int


class SideStats(TypedDict):
    rows: int
    null_keys: int
    rejected_by_key_filter: int
    matched: int | None
    unmatched: int | None


class StepStats(TypedDict):
    how: str
    strategy: str
    left: SideStats
    right: SideStats
    rows_out: int


class StageStats(TypedDict):
    name: str
    rows: int
    seconds: float


class Stats(TypedDict):
    """The statistics of a finished join."""

    strategy: str
    rows_out: int
    spilled_bytes: int
    remote_requests: int
    downloaded_bytes: int
    peak_memory_bytes: int
    memory_budget_bytes: int
    seconds: float
    threads: int
    inputs: list[InputStats]
    steps: list[StepStats]
    stages: list[StageStats]
    notes: list[str]
    warnings: list[str]


def issue_warnings(stats: Stats) -> None:
    """Issues a join's warnings, attributed to the caller's caller."""
    for message in stats["warnings"]:
        warnings.warn(message, JoinWarning, stacklevel=3)
