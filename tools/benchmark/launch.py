"""Runs one job in a process of its own, and reads its time and peak memory."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Timer
from typing import Literal

import duckdb

from . import commands, object_store, sinks
from .environments import POLARS_BIO_ENVIRONMENT
from .model import GNU_SORT, POLARS_BIO, PYTHON_PEERS, SPILLJOIN, Job


@dataclass(frozen=True)
class Measurement:
    status: Literal["finished", "stopped", "failed"]
    seconds: float = 0
    """For a stopped run, the time at which it was stopped."""
    peak_bytes: int = 0
    note: str = ""
    checked: bool = False
    traffic: str = ""
    """The requests to S3, and the size of their responses."""


@dataclass(frozen=True)
class Launcher:
    binary: Path | None
    datagen: Path
    to_file: bool

    def measure(self, job: Job, limit: float) -> Measurement:
        with create_temp_directory(job), ExitStack() as stack:
            if not self.to_file:
                stack.enter_context(sinks.discard(job.output))
            return self.run(job, limit)

    def compute_fingerprint(self, job: Job, limit: float) -> tuple[Measurement, str]:
        """Runs the job and returns its row count and hash as datagen prints them."""
        sequence = ["--sequence", job.workload.sequence] if job.workload.sequence else []
        text = job.output.with_suffix(".csv")
        with (
            create_temp_directory(job),
            sinks.open_fifo(text, [self.datagen, "hash", *sequence], keep_output=True) as reader,
        ):
            measurement = self.run(job, limit)
            if measurement.status == "finished" and text != job.output:
                try:
                    with duckdb.connect(config={"preserve_insertion_order": False}) as connection:
                        read = connection.read_parquet if job.workload.output == "parquet" else connection.read_json
                        read(str(job.output)).write_csv(str(text), use_tmp_file=False)
                except duckdb.Error as error:
                    measurement = Measurement("failed", note=f"unreadable output: {error}")
        return measurement, reader.output

    def build_command(self, job: Job) -> list[str]:
        if job.tool == SPILLJOIN and self.binary:
            return commands.build_spilljoin_command(job, self.binary)
        if job.tool == GNU_SORT:
            return commands.build_gnu_sort_command(job)
        (job.temp_directory / "job").write_bytes(pickle.dumps(job))
        python = POLARS_BIO_ENVIRONMENT.python if job.tool == POLARS_BIO else sys.executable
        return [python, "-m", f"{__package__}.peers", str(job.temp_directory / "job")]

    def run(self, job: Job, limit: float) -> Measurement:
        peak, errors = job.temp_directory / "peak", job.temp_directory / "errors"
        # A child inherits its parent's peak RSS, so the tool is started through a small intermediate process.
        command = ["/usr/bin/time", "--quiet", "--format=%M", f"--output={peak}", *self.build_command(job)]
        with ExitStack() as stack:
            stdin = stack.enter_context(open_pipe(job.sources[0].path)) if job.piped else subprocess.DEVNULL
            stderr = stack.enter_context(errors.open("wb"))
            proxy = stack.enter_context(object_store.serve_sources(job))
            start = time.perf_counter()
            process = subprocess.Popen(
                command,
                cwd=job.temp_directory,
                env={**os.environ, **(object_store.create_environment(proxy.endpoint) if proxy else {})},
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=stderr,
                start_new_session=True,
            )
            with process, enforce_timeout(process, limit, after_first_line=job.tool in PYTHON_PEERS) as timed_out:
                printed = process.stdout.read() if process.stdout else b""
                process.wait()
            seconds = time.perf_counter() - start
        if process.returncode and timed_out.is_set():
            return Measurement("stopped", limit)
        if process.returncode:
            return Measurement(
                "failed", note=extract_error_message(errors.read_text(errors="replace")) or f"exit {process.returncode}"
            )
        if job.tool in PYTHON_PEERS:
            seconds = float(printed.split()[-1])
        traffic = f"{proxy.request_count:,} requests, {proxy.response_bytes / 1e6:,.0f} MB" if proxy else ""
        return Measurement("finished", seconds, int(peak.read_text()) * 1024, traffic=traffic)


def extract_error_message(errors: str) -> str:
    """Returns the first message line of `errors`, skipping the frames of a Python traceback."""
    lines = (line for line in errors.splitlines() if line and not line.startswith((" ", "Traceback")))
    return next(lines, "")[:200]


@contextmanager
def enforce_timeout(process: "subprocess.Popen[bytes]", limit: float, after_first_line: bool) -> Iterator[Event]:
    """Kills the process group after `limit` seconds, or when the block exits early."""
    timed_out = Event()

    def kill() -> None:
        if process.returncode is None:
            timed_out.set()
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    timer = Timer(limit, kill)
    try:
        if after_first_line and process.stdout:
            process.stdout.readline()
        timer.start()
        yield timed_out
    finally:
        timer.cancel()
        kill()


@contextmanager
def open_pipe(path: Path) -> Iterator[int | None]:
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as process:
        yield process.stdout.fileno() if process.stdout else None


@contextmanager
def create_temp_directory(job: Job) -> Iterator[None]:
    job.temp_directory.mkdir()
    try:
        yield
    finally:
        shutil.rmtree(job.temp_directory, ignore_errors=True)
