"""Benchmarks spilljoin against its peers, and verifies each reported result by row count and hash.

Exits with 1 if spilljoin fails, returns wrong rows, exceeds its budget or misses a target.
"""

import argparse
import resource
import shlex
import signal
import subprocess
import sys
import textwrap
from datetime import date
from pathlib import Path

from . import machine, report, suites, targets
from .data import MIN_SCALE, Dataset
from .environments import POLARS_BIO_ENVIRONMENT
from .launch import Launcher
from .model import POLARS_BIO, SPILLJOIN, TOOLS
from .runner import NoReferenceError, Runner, RunOptions

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / "target"


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(
        textwrap.fill(
            f"  {name}: {' '.join(case.name for case in cases)}",
            110,
            subsequent_indent="      ",
            break_on_hyphens=False,
        )
        for name, cases in suites.SUITES.items()
    )
    parser = argparse.ArgumentParser(
        prog="tools/bench",
        description=__doc__,
        epilog=f"suites and their workloads:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", default=["main"], metavar="NAME", help="suites or single workloads (default: main)")
    add("--tools", default=",".join(TOOLS), metavar="LIST", help="which to run (default: %(default)s)")
    add("--scale", type=float, default=2, help="TPC-H scale (default: 2); for huge, about 1.2 per GB of RAM or more")
    add("--data", type=Path, default=TARGET / "bench-data", help="inputs and spills (default: target/bench-data)")
    add("--results", type=Path, default=TARGET / "bench-results", help="the report (default: target/bench-results)")
    add("--binary", type=Path, help="time this spilljoin instead of building one")
    add("--runs", type=int, default=2, help="take the best of this many runs (default: 2)")
    add("--to-file", action="store_true", help="write each output to a file instead of discarding it")
    add_exclusive = parser.add_mutually_exclusive_group().add_argument
    add_exclusive("--thorough", action="store_true", help="let every peer finish, and check every tool's rows again")
    add_exclusive("--reuse-peers", action="store_true", help="time only spilljoin, against the peers' saved times")
    arguments = parser.parse_intermixed_args()
    arguments.tools = tuple(arguments.tools.split(","))
    if unknown := {*arguments.names} - {*suites.SUITES, *suites.CASES} | {*arguments.tools} - {*TOOLS}:
        parser.error(f"unknown: {', '.join(sorted(unknown))}; --help lists the suites, workloads and tools")
    if arguments.scale < MIN_SCALE or arguments.runs < 1:
        parser.error(f"--scale must be at least {MIN_SCALE} and --runs at least 1")
    if arguments.binary and not arguments.binary.is_file():
        parser.error(f"--binary: {arguments.binary} is not a file")
    return arguments


def build(package: Path, target: Path, program: str) -> Path:
    command: list[str | Path] = ["cargo", "build", "--quiet", "--release", "--locked", "--target-dir", target]
    subprocess.run([*command, "--bin", program], cwd=package, check=True)
    return target / "release" / program


def main() -> int:
    arguments = parse_arguments()
    # Tools run in their own sessions, so SIGTERM must raise an exception for the cleanup code to kill them.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Writing shards, and some peers' spills, keep more files open than the usual soft limit allows.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    datagen = build(ROOT / "tools" / "datagen", TARGET / "bench-datagen", "datagen")
    binary = None
    if SPILLJOIN in arguments.tools:
        binary = arguments.binary.resolve() if arguments.binary else build(ROOT, TARGET, SPILLJOIN)
    cases = suites.select_cases(arguments.names)
    if POLARS_BIO in arguments.tools and any(POLARS_BIO in case.unlimited_peers for case in cases):
        POLARS_BIO_ENVIRONMENT.install_requirements()
    run = report.RunMetadata(
        command=shlex.join(["tools/bench", *sys.argv[1:]]),
        date=date.today().isoformat(),
        scale=arguments.scale,
        output="written to a file" if arguments.to_file else "formatted and discarded",
        machine=machine.describe(binary),
        method=RunOptions(arguments.tools, arguments.runs, arguments.thorough, arguments.reuse_peers),
    )
    data = Dataset(arguments.data.resolve(), arguments.scale, datagen)
    runner = Runner(data, Launcher(binary, datagen, arguments.to_file), run.machine, run.method)
    results: targets.Results = {}
    for case in cases:
        print(case.name, file=sys.stderr)
        results[case.name] = runner.run(case)
        report.save(arguments.results, run, results)
    print(report.format_markdown(run, results))
    print(f"Saved in {arguments.results}", file=sys.stderr)
    return int(targets.has_missed_target(results))


try:
    sys.exit(main())
except (NoReferenceError, subprocess.CalledProcessError, OSError) as error:
    sys.exit(f"tools/bench: {error}")
except KeyboardInterrupt:
    sys.exit(130)
