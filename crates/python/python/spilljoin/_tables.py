"""The kinds of table that a join accepts, and their normalization for the native request."""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from collections.abc import Sequence, Sized
from typing import Protocol, TypeAlias

from . import _native
from ._errors import UsageError


class ArrowTable(Protocol):
    """An object that exports the Arrow C stream interface, such as a data frame."""

    def __arrow_c_stream__(self, requested_schema: None = None) -> object: ...


Path: TypeAlias = str | os.PathLike[str]
Table: TypeAlias = Path | Sequence[Path] | ArrowTable
# The paths of a table, or the name and the stream of an Arrow table.
NativeTable: TypeAlias = tuple[str, ...] | tuple[str, _native.ImportedStream]
NormalizedTable: TypeAlias = tuple[str, ...] | ArrowTable

# A reader that is exported again resumes where it was, so each is imported once and the engine rejects a second read.
_imported_readers: weakref.WeakKeyDictionary[object, _native.ImportedStream] = weakref.WeakKeyDictionary()
# Finalizers run at exit from the newest to the oldest, so this one follows those that close the open streams.
weakref.finalize(_native, _native.stop_producers)


def normalize_table(table: Table) -> NormalizedTable:
    if isinstance(table, str | bytes | os.PathLike):
        return (os.fsdecode(table),)
    if hasattr(table, "__arrow_c_stream__"):
        return table
    if isinstance(table, Sequence) and table and all(isinstance(path, str | os.PathLike) for path in table):
        return tuple(map(os.fsdecode, table))
    raise TypeError(
        f"a table is a path, a non-empty list of paths or an object with __arrow_c_stream__, not {type(table).__name__}"
    )


def check_duckdb_relations(tables: Sequence[NormalizedTable]) -> None:
    """Before version 2, DuckDB ends a relation's stream without an error when its connection starts another query."""
    duckdb = sys.modules.get("duckdb")
    if duckdb is None or not duckdb.__version__.startswith(("0.", "1.")):
        return
    if sum(isinstance(table, duckdb.DuckDBPyRelation) for table in tables) > 1:
        raise UsageError(
            f"DuckDB {duckdb.__version__} can lose rows when two relations are read at once\n"
            "  help: upgrade to DuckDB 2, or convert all but one with to_arrow_table()"
        )


def export_table(table: NormalizedTable, side: str) -> NativeTable:
    """Returns the native form of `table`. `side` becomes part of the name of an Arrow table."""
    if not hasattr(table, "__arrow_c_stream__"):
        return table
    name = f"<{side} {type(table).__name__}>"
    is_reader = hasattr(type(table), "__next__")
    stream = None
    # A TypeError means that the reader is unhashable or has no weak references.
    with contextlib.suppress(TypeError):
        stream = _imported_readers.get(table) if is_reader else None
    if stream is None:
        stream = _native.ImportedStream(table.__arrow_c_stream__(), name, _get_row_count(table))
    if is_reader:
        with contextlib.suppress(TypeError):
            _imported_readers[table] = stream
    return name, stream


def _get_row_count(table: object) -> int | None:
    """Returns the row count of a table that stores it. `len` would run the query of a lazy table."""
    packages = {base.__module__.partition(".")[0] for base in type(table).__mro__}
    if isinstance(table, Sized) and packages & {"pandas", "polars"}:
        return len(table)
    row_count = getattr(table, "num_rows", None)
    return row_count if isinstance(row_count, int) else None
