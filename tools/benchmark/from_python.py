"""Compares the library and spilljoin.join with the command line, and spilljoin.spark.join with Spark SQL."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

import spilljoin
import spilljoin.spark
from pyspark.sql import DataFrame, SparkSession

from . import commands, machine, sinks
from .data import Dataset
from .model import BUDGET_MIB, SPILLJOIN, Job, Source, Workload
from .suites import CASES, SEMIJOIN, SPILL

ReturnValue = TypeVar("ReturnValue")

TARGET = Path(__file__).resolve().parents[2] / "target"
WORKLOADS = {"spill": SPILL, "semijoin": SEMIJOIN}
INTERFACE_CASES = ("non-ascii-1MB", "composite-keys-100MB", "jsonl-to-parquet", "replicated", "spill")
EXAMPLE = TARGET / "release" / "examples" / "join"
CLUSTER = "local-cluster[2,1,1024]"
MAX_OVERHEAD = 1.05
MIN_SPEEDUP = 3
WARM_UP_SCALE = 0.02

# A line of the report, and whether it meets its target.
Lines = Iterator[tuple[str, bool]]


def time_call(function: Callable[[], ReturnValue]) -> tuple[float, ReturnValue]:
    started = time.perf_counter()
    value = function()
    return time.perf_counter() - started, value


def build_options(workload: Workload, temp_directory: Path) -> spilljoin.Options:
    (join,) = workload.joins
    where = join.where.sql() if join.where else None
    memory = f"{BUDGET_MIB}MiB"
    options: spilljoin.Options = {"where": where, "memory": memory, "temp_dir": temp_directory}
    if join.left_on == join.right_on:
        return options | {"on": join.left_on}
    return options | {"left_on": join.left_on, "right_on": join.right_on}


def compare_with_command(data: Dataset, temp_directory: Path, binary: Path, runs: int) -> Lines:
    """Runs the three interfaces alternately and reports the best time of each. Output is formatted and discarded."""
    yield "| Workload | Command line | Rust library | `spilljoin.join` |\n|---|---|---|---|", True
    for name in INTERFACE_CASES:
        workload = CASES[name].workload
        (join,), (left, right) = workload.joins, map(data.get_source, workload.tables)
        job = Job(SPILLJOIN, workload, (left, right), BUDGET_MIB, temp_directory)
        keys = ",".join(join.left_on), ",".join(join.right_on)
        example: list[str | Path] = [EXAMPLE, left.path, right.path, *keys, job.output]
        interfaces = (
            partial(subprocess.check_call, commands.build_spilljoin_command(job, binary)),
            partial(subprocess.check_call, example, stderr=subprocess.DEVNULL),
            partial(
                spilljoin.join, left.path, right.path, output=job.output, **build_options(workload, temp_directory)
            ),
        )
        with sinks.discard(job.output):
            command, *others = map(
                min, zip(*([time_call(interface)[0] for interface in interfaces] for _ in range(runs)), strict=True)
            )
        job.output.unlink()
        figures = " | ".join(f"{seconds * 1000:,.0f} ms" for seconds in (command, *others))
        yield f"| {name} | {figures} |", max(others) <= MAX_OVERHEAD * command


def run_spark_sql(session: SparkSession, workload: Workload, data: Dataset, output: Path) -> None:
    """Reads every column as text, with no pass to infer a schema, and keeps the spaces around values."""

    def read_table(source: Source) -> DataFrame:
        return session.read.csv(str(source.path), ", ".join(f"{name} STRING" for name in source.columns), header=True)

    (join,), (left, right) = workload.joins, (read_table(data.get_source(name)) for name in workload.tables)
    right = right.where(join.where.sql()) if join.where else right
    joined = left.join(right, left[join.left_on[0]] == right[join.right_on[0]])
    joined.write.csv(str(output), header=True, ignoreLeadingWhiteSpace=False, ignoreTrailingWhiteSpace=False)


def fingerprint_and_remove(directory: Path, datagen: Path) -> tuple[int, int]:
    """Returns the row count and hash of the part files in `directory`, and removes it. Part hashes are summed."""

    def fingerprint_part(part: Path) -> list[bytes]:
        with part.open("rb") as file:
            return subprocess.check_output([datagen, "hash"], stdin=file).split()

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        parts = list(pool.map(fingerprint_part, directory.glob("part-*")))
    shutil.rmtree(directory)
    return sum(int(rows) for rows, _ in parts), sum(int(digest, 16) for _, digest in parts) % 2**64


def compare_with_spark_sql(data: Dataset, warm_up: Dataset, temp_directory: Path) -> Lines:
    """Both write CSV parts, once each, after a small join that starts the workers and warms the JVMs."""
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.local.dir": str(temp_directory),
    }
    builder, output = SparkSession.builder.master(CLUSTER), temp_directory / "out"
    with builder.config(map={**settings}).getOrCreate() as session:

        def join(workload: Workload, data: Dataset, options: spilljoin.Options) -> spilljoin.spark.ClusterStats:
            left, right = map(data.get_path, workload.tables)
            return spilljoin.spark.join(
                session, left, right, output=output, **build_options(workload, temp_directory) | options
            )

        run_spark_sql(session, SPILL, warm_up, temp_directory / "warm")
        join(SPILL, warm_up, {"strategy": "bloom"})
        shutil.rmtree(output)

        yield f"Spark {session.version} on {CLUSTER}\n", True
        yield "| Workload | Strategy | spilljoin | Spark SQL | Ratio | Shuffled |\n|---|---|---|---|---|---|", True
        for name, workload in WORKLOADS.items():
            spark_seconds, _ = time_call(partial(run_spark_sql, session, workload, data, output))
            expected = fingerprint_and_remove(output, data.datagen)
            # The same join with no key filter shows what the filter saves.
            unfiltered: list[spilljoin.Options] = [{"strategy": "reduce-side"}] if workload.joins[0].where else []
            for options in (spilljoin.Options(), *unfiltered):
                seconds, stats = time_call(partial(join, workload, data, options))
                if fingerprint_and_remove(output, data.datagen) != expected:
                    sys.exit(f"{name}: the rows differ from Spark SQL's")
                strategy = stats["strategy"] + (", forced" if options else "")
                speedup, megabytes = spark_seconds / seconds, stats["shuffled_bytes"] / 1e6
                figures = f"{seconds:.1f} s | {spark_seconds:.1f} s | {speedup:.1f}x | {megabytes:.0f} MB"
                yield (f"| {name} | {strategy} | {figures} |", bool(options) or spark_seconds >= MIN_SPEEDUP * seconds)


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/bench-python", description=__doc__)
    add = parser.add_argument
    add("--only", choices=["python", "spark"], help="run just one of the two comparisons")
    add("--scale", type=float, default=2, help="TPC-H scale (default: 2)")
    add("--data", type=Path, default=TARGET / "bench-data", help="inputs and spills (default: target/bench-data)")
    add("--binary", type=Path, default=TARGET / "release" / SPILLJOIN, help="the command to time")
    add("--runs", type=int, default=5, help="against the command, take the best of this many runs (default: 5)")
    arguments = parser.parse_args()
    root, datagen = arguments.data.resolve(), TARGET / "bench-datagen" / "release" / "datagen"
    data, is_met = Dataset(root, arguments.scale, datagen), True
    print(f"TPC-H scale {arguments.scale:g}, {BUDGET_MIB} MiB, on {machine.describe(None).hardware}")
    with tempfile.TemporaryDirectory(dir=root) as directory:
        temp_directory = Path(directory)
        comparisons = {
            "python": compare_with_command(data, temp_directory, arguments.binary, arguments.runs),
            "spark": compare_with_spark_sql(data, Dataset(temp_directory, WARM_UP_SCALE, datagen), temp_directory),
        }
        for name in [arguments.only] if arguments.only else comparisons:
            print()
            for line, meets_target in comparisons[name]:
                print(line + ("" if meets_target else " misses its target"), flush=True)
                is_met &= meets_target
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
