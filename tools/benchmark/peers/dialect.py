"""The differences between the engines' SQL."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ..model import Source


@dataclass(frozen=True)
class Dialect:
    scan: Callable[[Source], str]
    build_side: Literal["left", "right"] | None
    """The side that should hold the smaller table, or None if the engine chooses its own build side."""
    sided_semi_joins: bool = True
    """Whether it writes LEFT SEMI rather than SEMI."""
    asof_needs_key: bool = False
    """Whether ASOF JOIN requires an equality."""
    has_match_condition: bool = False
    """Whether ASOF JOIN takes its inequality in MATCH_CONDITION, and keeps unmatched left rows."""

    def format_asof_condition(self, equalities: list[str], inequality: str) -> str:
        if not self.has_match_condition:
            return f"ON {' AND '.join([*equalities, inequality])}"
        return f"MATCH_CONDITION ({inequality})" + (f" ON {' AND '.join(equalities)}" if equalities else "")
