"""DataFusion."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Lock

import pyarrow
import pyarrow.csv
from datafusion import DataFrame, RecordBatchStream, RuntimeEnvBuilder, SessionConfig, SessionContext
from datafusion.object_store import AmazonS3

from ..model import Job, Source
from . import SORT_MERGE
from .dialect import Dialect
from .sql import build_query, quote

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
OUTPUTS = {"csv": "CSV", "jsonl": "JSON", "parquet": "PARQUET OPTIONS (compression snappy)"}


def prepare(job: Job) -> Callable[[], object]:
    runtime = RuntimeEnvBuilder().with_temp_file_path(str(job.temp_directory))
    if job.memory:
        # A fair pool is divided among all spilling operators; a hash join does better with a greedy one.
        pool = runtime.with_fair_spill_pool if SORT_MERGE in job.flags else runtime.with_greedy_memory_pool
        runtime = pool(job.memory << 20)
    settings = {
        "datafusion.optimizer.prefer_hash_join": str(SORT_MERGE not in job.flags).lower(),
        # Arrow's CSV writer cannot take string views.
        "datafusion.sql_parser.map_string_types_to_utf8view": "false",
    }
    context = SessionContext(SessionConfig(settings), runtime)

    if url := job.sources[0].url:
        store = AmazonS3(url.split("/")[2], endpoint=os.environ["AWS_ENDPOINT_URL"], allow_http=True)
        context.register_object_store("s3://", store)
    # The first query loads more of Python's modules, which is start-up.
    context.sql("SELECT 'text'").collect()

    def scan(source: Source) -> str:
        name, suffix = f"table{job.sources.index(source)}", source.path.suffix
        if source.is_partitioned:
            context.register_parquet(name, f"{source.path}/", [(source.columns[-1], pyarrow.string())])
        elif source.format == "parquet":
            context.register_parquet(name, source.pattern)
        elif source.format == "jsonl":
            # Its JSON reader will not take a number as text.
            context.register_json(name, source.pattern, file_extension=suffix)
            texts = ", ".join(f"CAST({column} AS VARCHAR) AS {column}" for column in source.columns)
            return f"(SELECT {texts} FROM {name})"
        else:
            schema = pyarrow.schema((column, pyarrow.string()) for column in source.columns)
            compression = COMPRESSIONS.get(suffix)
            context.register_csv(name, source.pattern, schema, file_extension=suffix, file_compression_type=compression)
        return name

    def run_query() -> None:
        select = build_query(job, Dialect(scan, build_side="left", has_match_condition=True))
        if job.workload.output == "csv" and job.output.exists():
            stream_csv(context.sql(select), job.output)
        else:
            options = OUTPUTS[job.workload.output]
            context.sql(f"COPY ({select}) TO {quote(job.output)} STORED AS {options}").collect()

    return run_query


def stream_csv(frame: DataFrame, device: Path) -> None:
    """Writes `frame` to `device` with Arrow's CSV writer, one thread per partition; COPY would replace the device."""
    lock, no_header = Lock(), pyarrow.csv.WriteOptions(include_header=False)
    with device.open("wb") as output:
        output.write(",".join(frame.schema().names).encode() + b"\n")

        def drain(partition: RecordBatchStream) -> None:
            for batch in partition:
                text = pyarrow.BufferOutputStream()
                pyarrow.csv.write_csv(batch.to_pyarrow(), text, no_header)
                with lock:
                    output.write(text.getvalue())

        partitions = frame.execute_stream_partitioned()
        with ThreadPoolExecutor(len(partitions)) as threads:
            list(threads.map(drain, partitions))
