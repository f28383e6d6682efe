"""Joins on the S3 and Azure servers that tools/with-stores starts, and through a proxy that injects faults."""

import base64
import hashlib
import hmac
import os
import re
import shutil
import subprocess
import sys
import urllib.request
import uuid
from email.utils import formatdate
from pathlib import Path

import deltalake
import pyarrow
import pyarrow.fs
import pyarrow.parquet
import pytest

import spilljoin

sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "tools"))
from benchmark import object_store
from benchmark.proxy import Proxy

pytestmark = pytest.mark.skipif("SPILLJOIN_TEST_S3" not in os.environ, reason="run under tools/with-stores")

# The account and the key that every Azurite has.
AZURE_ACCOUNT = "devstoreaccount1"
AZURE_KEY = "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw=="
ROW_COUNT = 30_000
FAULTS = ["500", "503", "403", "reset", "cut", "lost-response"]


@pytest.fixture(autouse=True)
def isolate_environment(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    for name, value in {**object_store.create_environment(object_store.get_endpoint()), "HOME": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(autouse=True)
def write_tables(example_directory):
    keys = [index % 7 for index in range(ROW_COUNT)]
    facts = pyarrow.table({"id": range(ROW_COUNT), "k": keys})
    pyarrow.parquet.write_table(facts, "facts.parquet", row_group_size=ROW_COUNT // 3)
    Path("names.csv").write_text("k,name\n" + "".join(f"{key},name {key}\n" for key in range(5)))


@pytest.fixture
def prefix():
    return f"s3://lake/{uuid.uuid4().hex}"


def upload(path, url):
    pyarrow.fs.copy_files(
        str(Path(path).resolve()), url.removeprefix("s3://"), destination_filesystem=object_store.connect_s3()
    )
    return url


def list_objects(url):
    selector = pyarrow.fs.FileSelector(url.removeprefix("s3://"), recursive=True, allow_not_found=True)
    return sorted(info.path for info in object_store.connect_s3().get_file_info(selector) if info.is_file)


def list_pending_uploads(url):
    signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", "dummy-id:dummy-secret"]
    header = ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
    command = ["curl", "--silent", "--fail", *signing, *header, f"{object_store.get_endpoint()}/lake?uploads="]
    keys = re.findall("<Key>(.*?)</Key>", subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    return [key for key in keys if url.removeprefix("s3://lake/") in key]


def read_rows(url):
    table = pyarrow.parquet.read_table(url.removeprefix("s3://").rstrip("/"), filesystem=object_store.connect_s3())
    return sorted(zip(table["id"].to_pylist(), table["name"].to_pylist(), strict=True))


def list_expected_rows():
    return [(index, f"name {index % 7}") for index in range(ROW_COUNT) if index % 7 < 5]


def create_azure_container(name):
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
    resource = f"/{AZURE_ACCOUNT}/{AZURE_ACCOUNT}/{name}\nrestype:container"
    signed_text = "PUT" + "\n" * 12 + "".join(f"{key}:{value}\n" for key, value in headers.items()) + resource
    signature = base64.b64encode(hmac.digest(base64.b64decode(AZURE_KEY), signed_text.encode(), hashlib.sha256))
    headers["Authorization"] = f"SharedKey {AZURE_ACCOUNT}:{signature.decode()}"
    url = f"{os.environ['SPILLJOIN_TEST_AZURE']}/{AZURE_ACCOUNT}/{name}?restype=container"
    urllib.request.urlopen(urllib.request.Request(url, method="PUT", headers=headers)).close()


@pytest.mark.parametrize("scheme", ["s3", "az"])
def test_partitioned_output_is_written_replaced_and_pruned(scheme, prefix, monkeypatch):
    if scheme == "az":
        create_azure_container(container := uuid.uuid4().hex)
        endpoint = f"{os.environ['SPILLJOIN_TEST_AZURE']}/{AZURE_ACCOUNT}"
        settings = f"AccountName={AZURE_ACCOUNT};AccountKey={AZURE_KEY};BlobEndpoint={endpoint}"
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", settings)
        prefix = f"az://{container}"
    # Names that need escapes, and a result of several parts.
    Path("names.csv").write_text("k,name\n0,../x\n1,a b+c\n2,100%\n3,é\n4,\n")
    options = {"on": "k", "output_format": "parquet", "partition_by": "name"}
    spilljoin.join("facts.parquet", "names.csv", output=f"{prefix}/out/", how="left", **options)
    with pytest.raises(spilljoin.Error, match="overwrite"):
        spilljoin.join("facts.parquet", "names.csv", output=f"{prefix}/out/", **options)
    spilljoin.join("facts.parquet", "names.csv", output=f"{prefix}/out/", overwrite=True, **options)
    assert spilljoin.join(f"{prefix}/out", "names.csv", output="all.csv", on="k")["rows_out"] == len(
        list_expected_rows()
    )
    for name in ["../x", "a b+c", "100%", "é"]:
        stats = spilljoin.join(f"{prefix}/out", "names.csv", output="few.csv", on="k", where=f"left.name = '{name}'")
        assert (stats["inputs"][0]["files_read"], stats["rows_out"]) == (1, ROW_COUNT // 7 + 1)

    select = f"id, '{'x' * 400}' AS padding"
    spilljoin.join(
        "facts.parquet", "names.csv", output=f"{prefix}/large.csv", on="k", how="left", select=select, memory="64MiB"
    )
    stats = spilljoin.join(f"{prefix}/large.csv", "facts.parquet", output="back.csv", on="id", validate="1:1")
    assert stats["rows_out"] == ROW_COUNT and stats["downloaded_bytes"] > 10 << 20


def test_delta_table_is_read_from_s3(prefix):
    deltalake.write_deltalake("table", pyarrow.parquet.read_table("facts.parquet"), partition_by=["k"])
    table = deltalake.DeltaTable("table")
    table.create_checkpoint()
    table.delete("id >= 7")
    upload("table", f"{prefix}/table")
    shutil.rmtree("table")
    stats = spilljoin.join(f"{prefix}/table", "names.csv", output=f"{prefix}/out.parquet", on="k")
    assert (read_rows(f"{prefix}/out.parquet"), stats["inputs"][0]["files_read"]) == (list_expected_rows()[:5], 5)
    spilljoin.join(f"{prefix}/table", "names.csv", output=f"{prefix}/out.parquet", on="k", table_version=0)
    assert read_rows(f"{prefix}/out.parquet") == list_expected_rows()


def test_wrong_credentials_and_missing_bucket_are_reported_without_secrets(prefix):
    url = upload("names.csv", f"{prefix}/names.csv")
    keys = {"access_key_id": "dummy-id", "secret_access_key": "wrong-secret"}
    for right, output in [(url, "out.csv"), ("names.csv", f"{prefix}/out.csv")]:
        with pytest.raises(spilljoin.Error, match=f"{prefix}.*access is denied") as raised:
            spilljoin.join("facts.parquet", right, output=output, on="k", storage_option=keys)
        assert "wrong-secret" not in str(raised.value)
    with pytest.raises(spilljoin.Error, match=r"s3://missing/names.csv.*bucket does not exist"):
        spilljoin.join("facts.parquet", "s3://missing/names.csv", output="out.csv", on="k")
    assert (list_objects(prefix), Path("out.csv").exists()) == ([url.removeprefix("s3://")], False)


@pytest.mark.parametrize("fault", [*FAULTS, "stall"])
@pytest.mark.parametrize("output_name", ["out.parquet", "out/"])
def test_fault_in_any_request_gives_the_right_rows_or_a_clean_error(fault, output_name, prefix):
    upload("facts.parquet", f"{prefix}/facts/day=1/0.parquet")
    upload("names.csv", f"{prefix}/names.csv")
    with Proxy(object_store.get_endpoint()) as proxy:
        settings = {"endpoint": proxy.endpoint, "read_timeout": "300ms" if fault == "stall" else "60s"}
        fault_index, failure_count, success_count = 0, 0, 0
        while fault_index == 0 or proxy.request_count >= fault_index:
            directory = f"{prefix}/{fault_index}"
            proxy.request_count = 0
            proxy.choose_fault = lambda index, _, failing=fault_index: fault if index == failing else None
            inputs, output = (f"{prefix}/facts", f"{prefix}/names.csv"), f"{directory}/{output_name}"
            try:
                spilljoin.join(*inputs, output=output, on="k", output_format="parquet", storage_option=settings)
            except spilljoin.Error as error:
                assert prefix in str(error) and "dummy-secret" not in str(error)
                assert list_objects(directory) == []
                failure_count += 1
            else:
                assert read_rows(output) == list_expected_rows()
                success_count += 1
            # The id of an upload whose start was not answered is unknown.
            assert fault in ("cut", "lost-response") or list_pending_uploads(directory + "/") == []
            fault_index += 1
    assert fault_index > 8
    assert failure_count > 0 if fault == "403" else failure_count <= 3 < success_count


def test_failed_overwrite_keeps_the_earlier_result(prefix):
    options = {"on": "k", "output_format": "parquet", "overwrite": True}
    spilljoin.join("facts.parquet", "names.csv", output=f"{prefix}/", **options)
    earlier_objects = list_objects(prefix)
    for failing_request in ["PUT .*partNumber", "POST .*uploadId"]:
        with Proxy(object_store.get_endpoint()) as proxy, pytest.raises(spilljoin.Error, match="access is denied"):
            proxy.choose_fault = lambda _, line, pattern=failing_request: "403" if re.match(pattern, line) else None
            settings = {"endpoint": proxy.endpoint}
            spilljoin.join(
                "facts.parquet", "names.csv", output=f"{prefix}/", how="left", storage_option=settings, **options
            )
        assert (list_objects(prefix), list_pending_uploads(prefix)) == (earlier_objects, [])
