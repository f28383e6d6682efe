"""Runs one pickled job. Prints a line after initialization, and then the elapsed seconds of the query."""

import importlib
import os
import pickle
import sys
import time
from pathlib import Path

job = pickle.loads(Path(sys.argv[1]).read_bytes())
run_query = importlib.import_module(f"{__package__}.with_{job.tool.replace('-', '_')}").prepare(job)
print("started", flush=True)
start = time.perf_counter()
run_query()
print(time.perf_counter() - start, flush=True)
# Skip engine and interpreter teardown, which is not part of the job.
os._exit(0)
