"""Divides the files of both tables into splits, and assigns them to map tasks."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple, TypeAlias, TypedDict


class FileInfo(TypedDict):
    name: str
    bytes: int
    granularity: Literal["row", "row_group", "file"]


class ScanPosition(TypedDict):
    offset: int
    line: int


class Split(TypedDict, total=False):
    file_index: int
    start: ScanPosition
    end_line: int
    row_groups: tuple[int, int]


class TaskInput(NamedTuple):
    """The splits that one task reads. The tasks of a side are numbered in the order of its rows."""

    side: int
    task_index: int
    splits: list[Split]


class SplitSearch(NamedTuple):
    """A search from `start_offset` for the first row that begins at or after `target_offset`."""

    side: int
    file_index: int
    start_offset: int | None
    is_guess: bool
    target_offset: int


class SplitPoint(TypedDict):
    """Where a search started, and the offset that it found with the number of lines before it."""

    start_offset: int | None
    end: tuple[int, int] | None


# A side and a file index.
FileKey: TypeAlias = tuple[int, int]
SearchRunner: TypeAlias = Callable[[list[SplitSearch]], list[SplitPoint]]


def assign_splits(files: list[list[FileInfo]], split_bytes: int, run_searches: SearchRunner) -> list[list[TaskInput]]:
    """Returns task inputs of about `split_bytes` for each side. Large files are split, and small ones are grouped."""
    target_offsets = {
        (side, file_index): [file["bytes"] * index // split_count for index in range(1, split_count)]
        for side, table in enumerate(files)
        for file_index, file in enumerate(table)
        if file["granularity"] == "row" and (split_count := count_splits(file, split_bytes)) > 1
    }
    positions = find_row_boundaries(target_offsets, run_searches)
    sides: list[list[TaskInput]] = []
    for side, table in enumerate(files):
        tasks: list[TaskInput] = []
        free_bytes = 0
        for file_index, file in enumerate(table):
            for split, size in list_splits(file_index, file, split_bytes, positions.get((side, file_index), [])):
                if size > free_bytes or not tasks:
                    tasks.append(TaskInput(side, len(tasks), []))
                    free_bytes = split_bytes
                tasks[-1].splits.append(split)
                free_bytes -= size
        sides.append(tasks)
    return sides


def count_splits(file: FileInfo, split_bytes: int) -> int:
    return -(-file["bytes"] // split_bytes)


def list_splits(
    file_index: int, file: FileInfo, split_bytes: int, positions: list[ScanPosition]
) -> Iterator[tuple[Split, int]]:
    """Yields the splits of one file, each with its size."""
    if file["granularity"] == "row_group" and (split_count := count_splits(file, split_bytes)) > 1:
        for index in range(split_count):
            yield {"file_index": file_index, "row_groups": (index, split_count)}, file["bytes"] // split_count
        return
    split: Split = {"file_index": file_index}
    offset = 0
    for position in positions:
        yield {**split, "end_line": position["line"]}, position["offset"] - offset
        split, offset = {"file_index": file_index, "start": position}, position["offset"]
    yield split, file["bytes"] - offset


def find_row_boundaries(
    target_offsets: dict[FileKey, list[int]], run_searches: SearchRunner
) -> dict[FileKey, list[ScanPosition]]:
    """Returns, for each file, the position of the first row after each of its `target_offsets`.

    All searches start at once, each at a guess. One that did not start where its predecessor ended is repeated.
    """
    searches = {
        (file, index): SplitSearch(*file, offsets[index - 1] if index else None, True, target)
        for file, offsets in target_offsets.items()
        for index, target in enumerate(offsets)
    }
    points: dict[tuple[FileKey, int], SplitPoint] = {}
    while searches:
        points.update(zip(searches, run_searches(list(searches.values())), strict=True))
        searches = {
            (file, index): SplitSearch(*file, end[0], False, target_offsets[file][index])
            for (file, index), point in points.items()
            if index and (end := points[file, index - 1]["end"]) and end[0] != point["start_offset"]
        }

    positions: dict[FileKey, list[ScanPosition]] = {file: [] for file in target_offsets}
    for file, offsets in target_offsets.items():
        line = 1
        for index in range(len(offsets)):
            # After the last row, or an invalid one, the rest of the file is one split.
            if not (end := points[file, index]["end"]):
                break
            offset, line_count = end
            line += line_count
            if line_count:
                positions[file].append({"offset": offset, "line": line})
    return positions
