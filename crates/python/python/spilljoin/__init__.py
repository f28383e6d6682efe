"""Join tables far larger than memory, inside a memory budget.

>>> stats = spilljoin.join("orders.csv", "customers.csv", on="customer", memory="256MiB", output="out.parquet")
>>> table = pyarrow.table(spilljoin.join("orders.csv", "customers.csv", on="customer"))
"""

import importlib
from typing import TYPE_CHECKING

from ._errors import BudgetError, DataError, Error, FileError, JoinWarning, UsageError
from ._join import Stream, explain, join
from ._native import __version__
from ._options import Options, Step, StepOptions
from ._stats import Stats
from ._tables import Table

if TYPE_CHECKING:
    from . import spark as spark
else:

    def __getattr__(name: str) -> object:
        """`spilljoin.spark` is loaded on first use, which keeps the command small and quick to start."""
        if name != "spark":
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        return importlib.import_module(".spark", __name__)


__all__ = [
    "BudgetError",
    "DataError",
    "Error",
    "FileError",
    "JoinWarning",
    "Options",
    "Stats",
    "Step",
    "StepOptions",
    "Stream",
    "Table",
    "UsageError",
    "__version__",
    "explain",
    "join",
]
