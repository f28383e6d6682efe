"""The peer engines. Each module's `prepare` initializes its engine and returns the function to time."""

from ..model import DATAFUSION

SORT_MERGE = "sort-merge"
BINNED = "binned"
"""Makes DuckDB compute a range join as an equality join on coordinate bins, for the reference rows."""


def list_flag_sets(tool: str, memory: int | None) -> list[tuple[str, ...]]:
    """Returns the flag sets to try in order until a run does not fail. DataFusion's hash join cannot spill."""
    return [(), (SORT_MERGE,)] if tool == DATAFUSION and memory else [()]
