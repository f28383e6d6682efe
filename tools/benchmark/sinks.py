"""Destinations for a tool's output: a null device, a file or the row hash."""

import os
import stat
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Reader:
    """The standard output of the process that read a FIFO, available once the FIFO is closed."""

    output: str = ""


@contextmanager
def open_fifo(path: Path, command: Sequence[str | Path], keep_output: bool) -> Iterator[Reader]:
    """Creates a FIFO at `path` and connects it to the standard input of `command`."""
    os.mkfifo(path)
    reading = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    # While this end is open the reader sees no end of file, however late or often the tool opens the path.
    writing = os.open(path, os.O_WRONLY)
    os.set_blocking(reading, True)
    reader, stdout = Reader(), subprocess.PIPE if keep_output else subprocess.DEVNULL
    with subprocess.Popen(command, stdin=reading, stdout=stdout, stderr=subprocess.STDOUT, text=True) as process:
        os.close(reading)
        try:
            yield reader
        finally:
            os.close(writing)
            reader.output = (process.communicate()[0] or "").strip()


@contextmanager
def discard(path: Path) -> Iterator[None]:
    """Makes `path` discard writes. It is a private device because some tools rename a file over their output path."""
    if make_null_device(path):
        yield
    else:
        with open_fifo(path, ["cat"], keep_output=False):
            yield


def make_null_device(path: Path) -> bool:
    try:
        os.mknod(path, stat.S_IFCHR | 0o600, os.stat(os.devnull).st_rdev)
        path.write_bytes(b"")
    except PermissionError:
        path.unlink(missing_ok=True)
        return False
    return True
