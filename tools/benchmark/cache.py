"""Caches reference fingerprints, passed checks and peer timings next to the input data."""

import hashlib
import json
from pathlib import Path
from typing import Any

from .model import Job


class ResultCache:
    """A directory with one JSON file per entry, so that concurrent runs do not overwrite each other's entries."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        directory.mkdir(exist_ok=True)

    def get(self, job: Job, *key: object) -> Any:  # noqa: ANN401 (JSON)
        path = self.get_entry_path(job, key)
        return json.loads(path.read_text()) if path.exists() else None

    def put(self, job: Job, *key: object, value: object) -> None:
        path = self.get_entry_path(job, key)
        path.with_suffix(".new").write_text(json.dumps(value))
        path.with_suffix(".new").replace(path)

    def get_entry_path(self, job: Job, key: tuple[object, ...]) -> Path:
        """The entry's name hashes the job's workload, the size and modification time of its inputs, and `key`."""
        files = [(source.size, source.path.stat().st_mtime_ns) for source in job.sources]
        return self.directory / f"{hashlib.sha256(repr((job.workload, files, key)).encode()).hexdigest()[:24]}.json"
