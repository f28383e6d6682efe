"""The hardware and tool versions that are recorded with a run."""

import hashlib
import os
import platform
import subprocess
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from .environments import POLARS_BIO_ENVIRONMENT
from .model import CLICKHOUSE, DATAFUSION, DUCKDB, GNU_SORT, POLARS, POLARS_BIO, SPILLJOIN

PACKAGES = {DUCKDB: "duckdb", POLARS: "polars", CLICKHOUSE: "chdb-core", DATAFUSION: "datafusion"}


@dataclass(frozen=True)
class Machine:
    hardware: str
    memory_bytes: int
    versions: dict[str, str]
    """spilljoin's includes the hash of its binary."""


def describe(binary: Path | None) -> Machine:
    versions = {tool: version(package) for tool, package in PACKAGES.items()}
    versions[POLARS_BIO] = POLARS_BIO_ENVIRONMENT.get_pinned_version(POLARS_BIO)
    versions[GNU_SORT] = get_version("sort")
    if binary:
        digest = hashlib.sha256(binary.read_bytes()).hexdigest()[:12]
        versions = {SPILLJOIN: f"{get_version(binary)} (sha256 {digest})", **versions}
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    hardware = (
        f"{next(names, platform.machine())}, {len(os.sched_getaffinity(0))} cores, "
        f"{memory / 2**30:.0f} GiB of RAM, {platform.system()} {platform.release()}"
    )
    return Machine(hardware, memory, versions)


def get_version(program: str | Path) -> str:
    return subprocess.check_output([program, "--version"], text=True).splitlines()[0].split()[-1]
