import signal
import subprocess
import sysconfig
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[3] / "examples"
SCRIPTS = Path(sysconfig.get_path("scripts"))


@pytest.fixture(autouse=True)
def example_directory(tmp_path, monkeypatch):
    for name in ("orders.csv", "customers.csv"):
        (tmp_path / name).write_bytes((EXAMPLES / name).read_bytes())
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_command():
    """Runs the wheel's `spilljoin` command."""
    return lambda *arguments: subprocess.run(
        [SCRIPTS / "spilljoin", *arguments], capture_output=True, text=True, timeout=60
    )


@pytest.fixture
def huge_join_options():
    """Options for a join of a hundred billion rows."""
    Path("many.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(330_000)))
    return {"left": "many.csv", "right": "many.csv", "how": "cross", "memory": "32MiB"}


@pytest.fixture(autouse=True)
def restore_sigint_handler():
    # A test run that was started in the background inherits an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
