"""The virtual environments of the benchmark. This module needs only the standard library."""

import subprocess
import sys
import venv
from dataclasses import dataclass
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
TARGET = PACKAGE.parents[1] / "target"


@dataclass(frozen=True)
class Environment:
    directory: Path
    requirements: Path

    @property
    def python(self) -> str:
        return str(self.directory / "bin" / "python")

    def install_requirements(self) -> None:
        """Creates the environment and installs `requirements`, unless that file is unchanged since the last time."""
        requested, installed = self.requirements.read_text(), self.directory / "requirements.txt"
        if not installed.exists() or installed.read_text() != requested:
            print(f"Installing {self.requirements.name} in {self.directory}", file=sys.stderr)
            venv.create(self.directory, with_pip=True, symlinks=True)
            command = [self.python, "-m", "pip", "install", "--quiet", "--requirement", str(self.requirements)]
            subprocess.run(command, check=True)
            installed.write_text(requested)

    def get_pinned_version(self, package: str) -> str:
        return dict(line.split("==") for line in self.requirements.read_text().split())[package]


HARNESS_ENVIRONMENT = Environment(TARGET / "bench-venv", PACKAGE / "requirements.txt")
POLARS_BIO_ENVIRONMENT = Environment(TARGET / "bench-polars-bio-venv", PACKAGE / "requirements-polars-bio.txt")
"""polars-bio requires older versions of Polars, DataFusion and pyarrow than those that are timed."""
