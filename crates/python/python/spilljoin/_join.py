"""Joins on one machine."""

from __future__ import annotations

import contextlib
import json
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar, overload

from . import _native
from ._errors import Error, UsageError
from ._options import Options, normalize_arguments
from ._stats import Stats, issue_warnings
from ._tables import Path, Table

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow
    from typing_extensions import Unpack

T = TypeVar("T")

FILE_OPTION_NAMES = (
    "output_format",
    "output_delimiter",
    "parquet_compression",
    "partition_by",
    "max_file_size",
    "overwrite",
)


@overload
def join(left: Table, right: Table, *, output: Path, **options: Unpack[Options]) -> Stats: ...
@overload
def join(left: Table, right: Table, *, output: None = None, **options: Unpack[Options]) -> Stream: ...
def join(left: Table, right: Table, *, output: Path | None = None, **options: Unpack[Options]) -> Stats | Stream:
    """Joins two tables, or more with `then=[Step(...)]`. The keywords are the command line's flags.

    A table is a path, a list of paths, or an object with the Arrow C stream interface, such as a data frame.
    With `output` it writes that file, or that directory if it is a string that ends with `/`, and returns the
    statistics. Without, it returns a `Stream` of Arrow batches.
    """
    if output is None:
        for name in FILE_OPTION_NAMES:
            if options.get(name) not in (None, False):
                raise UsageError(f"{name} applies to a file, not to a stream\n  help: give output too")
        return Stream(_native.JoinStream(normalize_arguments(left, right, None, options).create_request()))
    stats: Stats = json.loads(_native.run_join(normalize_arguments(left, right, output, options).create_request()))
    issue_warnings(stats)
    return stats


def explain(left: Table, right: Table, *, output: Path | None = None, **options: Unpack[Options]) -> str:
    """Returns the plan that `join` would execute. It reads only samples, and does not create `output`."""
    return _native.explain_join(normalize_arguments(left, right, output, options).create_request())


class Stream:
    """The rows of a running join, for any library that reads the Arrow C stream interface. They can be read once.

    The join pauses while nothing reads, and stops when the stream is closed or dropped.
    """

    def __init__(self, stream: _native.JoinStream) -> None:
        self._stream = stream
        self._finalizer = weakref.finalize(self, _close_stream, self._stream)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._stream.create_reader(self)

    def __arrow_c_schema__(self) -> object:
        return self._stream.export_schema()

    @property
    def schema(self) -> pyarrow.Schema:
        """The names and types of the columns. It needs pyarrow, and reads no rows."""
        import pyarrow

        return pyarrow.schema(self)

    def to_arrow(self) -> pyarrow.Table:
        """Reads all rows into a pyarrow table, and closes the stream."""
        import pyarrow

        return self._collect_rows(lambda stream: pyarrow.RecordBatchReader.from_stream(stream).read_all())

    def to_polars(self) -> polars.DataFrame:
        """Reads all rows into a Polars data frame, and closes the stream."""
        import polars

        return self._collect_rows(polars.DataFrame)

    def to_pandas(self) -> pandas.DataFrame:
        """Reads all rows into a pandas data frame, and closes the stream. It needs pyarrow too."""
        return self.to_arrow().to_pandas()

    def _collect_rows(self, read: Callable[[Stream], T]) -> T:
        with self:
            try:
                return read(self)
            except Exception:
                # If the join failed, this raises its exception in place of the reading library's.
                _load_stats(self._stream)
                raise

    @property
    def stats(self) -> Stats | None:
        """The statistics, once the join has ended. If it failed, this raises its exception."""
        return _load_stats(self._stream)

    def close(self) -> None:
        """Stops the join if it still runs, and issues its warnings."""
        self._finalizer()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _load_stats(stream: _native.JoinStream) -> Stats | None:
    text = stream.get_stats()
    return json.loads(text) if text else None


def _close_stream(stream: _native.JoinStream) -> None:
    stream.close()
    # A failure reaches the reader through the stream.
    with contextlib.suppress(Error):
        if stats := _load_stats(stream):
            issue_warnings(stats)
