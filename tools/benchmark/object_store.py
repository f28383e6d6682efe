"""Serves the inputs of a workload from the S3 server that tools/with-stores starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import pyarrow.fs

from .model import Job, Source
from .proxy import Proxy

LATENCY_SECONDS = 0.030
BUCKET, REGION, KEY_ID, SECRET = "lake", "us-east-1", "dummy-id", "dummy-secret"


def create_environment(endpoint: str) -> dict[str, str]:
    """Returns the variables of a client of `endpoint`. A request for any other host goes to a closed port."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": REGION,
        "AWS_ALLOW_HTTP": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
        **dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), "http://127.0.0.1:1"),
        **dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1"),
    }


def get_endpoint() -> str:
    if endpoint := os.environ.get("SPILLJOIN_TEST_S3"):
        return endpoint
    raise OSError("this workload needs an S3 server: run it as tools/with-stores tools/bench ...")


def connect_s3() -> pyarrow.fs.S3FileSystem:
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    return pyarrow.fs.S3FileSystem(
        access_key=KEY_ID, secret_key=SECRET, region=REGION, endpoint_override=get_endpoint()
    )


def upload_source(source: Source) -> Source:
    key, store = f"{BUCKET}/{source.path.name}", connect_s3()
    if store.get_file_info(key).size != source.size:
        pyarrow.fs.copy_files(str(source.path), key, destination_filesystem=store)
    return replace(source, url=f"s3://{key}")


@contextmanager
def serve_sources(job: Job) -> Iterator[Proxy | None]:
    """Yields the proxy through which `job` reads, if its sources are remote."""
    if not any(source.url for source in job.sources):
        yield None
        return
    with Proxy(get_endpoint(), LATENCY_SECONDS) as proxy:
        yield proxy
