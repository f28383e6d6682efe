"""The keywords' types, and their normalization for the native request. Each keyword means what its flag does."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias, TypedDict

from . import _native
from ._tables import NormalizedTable, Path, Table, check_duckdb_relations, export_table, normalize_table

if TYPE_CHECKING:
    from typing_extensions import Unpack

Items: TypeAlias = str | Sequence[str]
Size: TypeAlias = str | int
Format: TypeAlias = Literal["csv", "tsv", "jsonl", "parquet"]
BadRows: TypeAlias = Literal["error", "pad", "skip"]
Credentials: TypeAlias = Literal["auto", "anonymous", "instance"]
StorageOptions: TypeAlias = Items | Mapping[str, str]


class StepOptions(TypedDict, total=False):
    """The options of one join in a chain."""

    on: Items | None
    left_on: Items | None
    right_on: Items | None
    how: Literal["inner", "left", "right", "full", "semi", "anti", "cross"] | None
    left_where: str | None
    right_where: str | None
    where: str | None
    condition: str | None
    select: Items | None
    suffix: str | None
    match: Items | None
    validate: Literal["1:1", "1:m", "m:1"] | None
    keep: Literal["first", "last"] | None
    asof: str | None
    asof_nearest: bool
    tolerance: str | int | None
    indicator: str | None
    unmatched_left: Path | None
    unmatched_right: Path | None

    right_format: Format | None
    right_delimiter: str | None
    right_quote: str | None
    right_header: bool
    right_no_header: bool
    right_columns: Items | None
    right_skip: int | None
    right_null: Items | None
    right_no_backslash_null: bool
    right_no_hive_partitions: bool
    right_encoding: str | None
    right_bad_rows: BadRows | None
    right_table_version: int | None
    right_filename_column: str | None
    right_storage_option: StorageOptions | None
    right_credentials: Credentials | None


class Options(StepOptions, total=False):
    """The options of a whole job, with those of its first join."""

    then: Sequence[Step] | None

    format: Format | None
    delimiter: str | None
    quote: str | None
    header: bool
    no_header: bool
    columns: Items | None
    skip: int | None
    null: Items | None
    no_backslash_null: bool
    no_hive_partitions: bool
    encoding: str | None
    bad_rows: BadRows | None
    table_version: int | None
    filename_column: str | None
    storage_option: StorageOptions | None
    credentials: Credentials | None

    left_format: Format | None
    left_delimiter: str | None
    left_quote: str | None
    left_header: bool
    left_no_header: bool
    left_columns: Items | None
    left_skip: int | None
    left_null: Items | None
    left_no_backslash_null: bool
    left_no_hive_partitions: bool
    left_encoding: str | None
    left_bad_rows: BadRows | None
    left_table_version: int | None
    left_filename_column: str | None
    left_storage_option: StorageOptions | None
    left_credentials: Credentials | None

    output_format: Format | None
    output_delimiter: str | None
    parquet_compression: Literal["snappy", "zstd", "none"] | None
    partition_by: Items | None
    max_file_size: Size | None
    overwrite: bool
    order: Literal["left", "key"] | None
    strategy: Literal["auto", "replicated", "key-set", "bloom", "reduce-side", "merge"] | None
    memory: Size | None
    threads: int | None
    temp_dir: Path | None
    max_temp: Size | None
    spill_compression: str | None
    rejects: Path | None
    stats: Path | None
    strict: bool


OptionValue: TypeAlias = bool | str | tuple[str, ...]
Keywords: TypeAlias = tuple[tuple[str, OptionValue], ...]
# The right table of a step, and its keywords.
StepArguments: TypeAlias = tuple[NormalizedTable, Keywords]


class Step:
    """A further join of the result so far with the table `right`."""

    def __init__(self, right: Table, **options: Unpack[StepOptions]) -> None:
        self._arguments = normalize_step(right, options, StepOptions.__optional_keys__)

    def __repr__(self) -> str:
        right, options = self._arguments
        table = right[0] if isinstance(right, tuple) and len(right) == 1 else right
        keywords = "".join(f", {name}={format_value(name, value)}" for name, value in options)
        return f"Step({table!r}{keywords})"


class JoinArguments(NamedTuple):
    """The arguments of a join, which are hashable and picklable for files. The first step has the job's options."""

    left: NormalizedTable
    steps: tuple[StepArguments, ...]

    def __hash__(self) -> int:
        return hash((self.left, self.steps))

    def create_request(self) -> _native.JoinRequest:
        check_duckdb_relations([self.left, *(right for right, _ in self.steps)])
        # No variable holds a stream: a traceback would keep it open, and with it a producer's database connection.
        return _native.JoinRequest(
            export_table(self.left, "left"),
            [(export_table(right, "right"), keywords) for right, keywords in self.steps],
        )


def normalize_arguments(left: Table, right: Table, output: Path | None, options: Options) -> JoinArguments:
    first = normalize_step(right, {**options, "then": None, "output": output}, Options.__optional_keys__ | {"output"})
    steps = options.get("then") or ()
    if not isinstance(steps, Sequence) or not all(isinstance(step, Step) for step in steps):
        raise TypeError("then takes a list of spilljoin.Step")
    return JoinArguments(normalize_table(left), (first, *(step._arguments for step in steps)))


def normalize_step(right: Table, options: Mapping[str, object], known_names: frozenset[str]) -> StepArguments:
    for name in options.keys() - known_names:
        raise TypeError(f"unexpected keyword argument '{name}'")
    present = ((name, value) for name, value in options.items() if value is not None and value is not False)
    return normalize_table(right), tuple((name, normalize_value(name, value)) for name, value in present)


def normalize_value(name: str, value: object) -> OptionValue:
    if value is True:
        return True
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, str | int | float):
        # Before Python 3.11, only formatting gives the value of a `(str, Enum)` member.
        return f"{value}"
    if isinstance(value, Sequence) and all(isinstance(item, str) for item in value):
        return tuple(value)
    if isinstance(value, Mapping) and name.endswith("storage_option"):
        return tuple(f"{key}={item}" for key, item in value.items())
    raise TypeError(f"{name} takes a string, a number, a path or a list of strings, not {format_value(name, value)}")


def format_value(name: str, value: object) -> str:
    """Returns the representation of the value of the keyword `name`, unless it may contain a secret."""
    return "..." if name.endswith("storage_option") else repr(value)
