"""The output directory. Tasks write into a staging subdirectory, and the driver commits their parts at the end."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias

from .. import _errors
from .._errors import Error, FileError, UsageError

# The position of a task's rows in the order in which one machine would read them.
ErrorRank: TypeAlias = tuple[int, int, int]

SUCCESS = "_SUCCESS"
# The parts take the directory's extensions, which then pick their format as they would a file's.
EXTENSION_PATTERN = re.compile(r"(\.(?!gz$|zst$)[a-z]+)?(\.(?:gz|zst))?$", re.IGNORECASE)
# The names that this module, Spark or Hadoop writes into an output directory.
RESULT_NAME_PATTERN = re.compile(r"part-(?:plan|(?:[mr]\d?-)?\d{5,})(?:[-.].*)?|_SUCCESS|_temporary.*|\..*\.crc")


class StagingDirectory(NamedTuple):
    """The tasks' output files and errors. A part's name depends only on its task, so a retry replaces it."""

    path: Path
    extension: str

    def get_part_path(self, name: str) -> str:
        return str(self.path / "parts" / f"part-{name}{self.extension}")

    def record_error(self, rank: ErrorRank, error: Error) -> None:
        temp_path = self.path / uuid.uuid4().hex
        temp_path.write_text(json.dumps([type(error).__name__, str(error), error.file, error.line]))
        temp_path.rename(self.path / "errors" / "-".join([*map(str, rank), temp_path.name]))

    def list_errors(self) -> list[tuple[tuple[int, ...], Path]]:
        return [(tuple(map(int, path.name.split("-")[:-1])), path) for path in (self.path / "errors").iterdir()]

    def has_error_before(self, rank: ErrorRank) -> bool:
        return any(other < rank for other, _ in self.list_errors())

    def raise_first_error(self) -> None:
        found: list[tuple[tuple[int, ...], Error]] = []
        for rank, path in self.list_errors():
            kind, *details = json.loads(path.read_text())
            found.append((rank, getattr(_errors, kind)(*details)))
        if found:
            raise min(found, key=lambda entry: (entry[0], Path(entry[1].file or ""), entry[1].line or 0))[1]


class OutputDirectory:
    """Leaving its `with` block without a commit restores the previous state."""

    def __init__(self, path: Path, output_format: str | None, overwrite: bool, input_paths: list[str]) -> None:
        self.path = path.absolute()
        if path.parts and path.parts[0].endswith(":"):
            raise UsageError(
                f"{path.parts[0]}// addresses are not supported\n  help: name a directory that all workers have mounted"
            )
        self.is_new = not os.path.lexists(path)
        if not self.is_new:
            with self.convert_os_errors():
                self.check_replaceable(overwrite, input_paths)
        found = EXTENSION_PATTERN.search(path.name)
        extension, codec = found.groups("") if found else ("", "")
        extension = f".{output_format}" if output_format else extension or ".csv"
        self.staging = StagingDirectory(self.path / f"_temporary-{uuid.uuid4().hex}", (extension + codec).lower())

    def check_replaceable(self, overwrite: bool, input_paths: list[str]) -> None:
        resolved_path = self.path.resolve()
        if not overwrite:
            self.reject("the output directory exists", "name another, or ask to overwrite it (--overwrite)")
        if any(Path(name).resolve().is_relative_to(resolved_path) for name in input_paths):
            self.reject("the output directory holds an input", "write to another directory, and rename it afterwards")
        for entry in self.path.iterdir():
            if not RESULT_NAME_PATTERN.fullmatch(entry.name):
                self.reject(f"{entry.name} is not a join's result, so it is not overwritten", "name another directory")

    def reject(self, cause: str, remedy: str) -> None:
        raise UsageError(f"{self.path}: {cause}\n  help: {remedy}", str(self.path))

    def __enter__(self) -> OutputDirectory:
        with self.convert_os_errors():
            self.path.mkdir(parents=True, exist_ok=not self.is_new)
            for name in ("parts", "errors"):
                (self.staging.path / name).mkdir(parents=True)
        return self

    def commit(self) -> None:
        """Swaps the older result for the new parts by renaming, and restores it if any step fails.

        The older result is deleted only after the new `_SUCCESS` exists. If the driver is killed before that, the
        files that were already moved are in the `_temporary-*-replaced` directory.
        """
        backup_directory = self.path / f"{self.staging.path.name}-replaced"
        with self.convert_os_errors():
            old_entries = [path for path in self.path.iterdir() if path != self.staging.path]
            # `_SUCCESS` leaves first and arrives last, so it never marks a partial result.
            old_entries.sort(key=lambda path: path.name != SUCCESS)
            new_entries = [*(self.staging.path / "parts").glob("part-*"), self.staging.path / SUCCESS]
            new_entries[-1].touch()
            backup_directory.mkdir()
            moves = [
                (path, backup_directory / path.name) for path in old_entries if RESULT_NAME_PATTERN.fullmatch(path.name)
            ]
            moves += [(path, self.path / path.name) for path in new_entries]
            with contextlib.ExitStack() as rollback:
                rollback.callback(backup_directory.rmdir)
                for source, target in moves:
                    source.rename(target)
                    rollback.callback(target.rename, source)
                rollback.pop_all()
            shutil.rmtree(backup_directory, ignore_errors=True)

    def __exit__(self, *exception: object) -> None:
        shutil.rmtree(self.staging.path, ignore_errors=True)
        if self.is_new:
            with contextlib.suppress(OSError):
                self.path.rmdir()

    @contextlib.contextmanager
    def convert_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FileError(f"{self.path}: cannot write the output directory: {error}", str(self.path)) from error
