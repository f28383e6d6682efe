"""Joins on a real Spark cluster: two executor processes on loopback."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pyarrow.parquet
import pytest
from conftest import SCRIPTS
from pyspark.sql import SparkSession
from tables import (
    PARTITION_VALUES,
    STRATEGIES,
    assert_fails_like_local,
    assert_matches_local,
    ignore_warnings,
    read_row_counts,
    write_partitioned,
    write_tables,
)

import spilljoin

pytestmark = ignore_warnings

ENVIRONMENT = {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
# These JVMs are too short-lived to benefit from the optimizing compiler.
FAST_STARTUP_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
SETTINGS = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.extraJavaOptions": FAST_STARTUP_OPTIONS,
    "spark.executor.extraJavaOptions": FAST_STARTUP_OPTIONS,
    "spark.locality.wait": "0",
    "spark.shuffle.io.maxRetries": "0",
}


@pytest.fixture(scope="module")
def session():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        with SparkSession.builder.master("local-cluster[2,1,1024]").config(map=SETTINGS).getOrCreate() as session:
            yield session


@pytest.fixture(autouse=True)
def tables(example_directory):
    write_tables()


def list_executor_pids(session):
    """Returns the process ids of the executors that this session's JVM started."""
    parents = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            parent = int((process / "stat").read_text().rpartition(")")[2].split()[1])
            if b"CoarseGrainedExecutorBackend" in (process / "cmdline").read_bytes():
                parents[int(process.name)] = parent
        except OSError:
            continue
    return [process for process, parent in parents.items() if parent == session.sparkContext._gateway.proc.pid]


def get_shuffle_write_bytes(session):
    return sum(executor.totalShuffleWrite() for executor in list_live_executors(session))


def list_live_executors(session):
    context = session.sparkContext._jsc.sc()
    context.listenerBus().waitUntilEmpty()
    summaries = context.statusStore().executorList(True)
    return [summaries.apply(index) for index in range(summaries.size()) if summaries.apply(index).id() != "driver"]


@pytest.mark.parametrize(
    ("strategy", "how"),
    [("replicated", "left"), ("key-set", "anti"), ("key-set", "right"), ("bloom", "full"), ("reduce-side", "semi")],
)
def test_spark_matches_local_join(session, strategy, how):
    before = get_shuffle_write_bytes(session)
    stats = assert_matches_local(session, strategy=strategy, how=how, output="out.parquet" if how == "full" else "out")
    assert (stats["shuffled_bytes"] > 0) == (get_shuffle_write_bytes(session) > before) == (how not in ("left", "anti"))


def test_bad_row_fails_spark_job_like_local_join(session):
    with open("left.csv", "a") as file:
        file.write("too,few\n")
    assert assert_fails_like_local(session, "left.csv", "right.csv", strategy="bloom").line > 3000


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_rows_survive_a_killed_executor(session, strategy):
    deadline = time.monotonic() + 120
    while len(list_live_executors(session)) < 2 and time.monotonic() < deadline:
        time.sleep(0.1)
    executor_pid, job_finished, unfinished = min(list_executor_pids(session)), threading.Event(), []

    def kill_once_parts_appear():
        while not job_finished.wait(0.005):
            # With a shuffle these are reduce outputs, so the executor's map output is lost while still needed.
            if len(list(Path("out").glob("_temporary*/parts/part-[mr]-*"))) >= 2:
                os.kill(executor_pid, signal.SIGKILL)
                unfinished.append(not Path("out/_SUCCESS").exists())
                return

    kill_thread = threading.Thread(target=kill_once_parts_appear)
    kill_thread.start()
    try:
        assert_matches_local(session, strategy=strategy, how="left", cluster={"split_size": "40KiB", "partitions": 8})
    finally:
        job_finished.set()
        kill_thread.join()
    assert unfinished == [True]
    assert executor_pid not in list_executor_pids(session)


def test_spark_submit_script_runs_join():
    submit = [SCRIPTS / "spark-submit", "--master", "local[1]", "--driver-java-options", FAST_STARTUP_OPTIONS]
    submit += ["--conf", "spark.ui.enabled=false"]
    arguments = ["orders.csv", "customers.csv", "--on", "customer", "-o", "out", "--partitions", "2", "--how", "full"]
    environment = {**os.environ, **ENVIRONMENT, "PATH": f"{SCRIPTS}:{os.environ['PATH']}"}
    command = [*submit, SCRIPTS / "spilljoin-spark.py", *arguments]
    completed = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert completed.returncode == 0, completed.stderr
    stats = json.loads(completed.stdout[completed.stdout.index("{") :])
    assert stats["rows_out"] == read_row_counts("out")[1].total() == 6


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("how", ["left", "inner"])
def test_spark_reads_copied_and_encoded_column_chunks(session, how, version):
    columns = {"k": [row % 3 for row in range(20_000)], "note": [None, "é", "text", ""] * 5000}
    if how == "left":
        columns["items"] = [None, [], [1, None], [2]] * 5000
    facts = pyarrow.table(columns)
    facts = facts.cast(facts.schema.set(0, facts.field(0).with_nullable(False)))
    pyarrow.parquet.write_table(facts, "facts.parquet", compression="zstd", data_page_version=version)
    Path("names.csv").write_text("k,name\n1,one\n")
    spilljoin.join("facts.parquet", "names.csv", on="k", how=how, output="out.parquet")
    row_group = pyarrow.parquet.read_metadata("out.parquet").row_group(0)
    codecs = {row_group.column(index).compression for index in range(facts.num_columns)}
    assert codecs == {"ZSTD" if how == "left" else "SNAPPY"}
    # The filter makes Spark use the page index, if the file has one.
    rows = session.read.parquet(str(Path("out.parquet").absolute())).where("k > 0").collect()
    kept_keys = (1, 2) if how == "left" else (1,)
    kept_rows = [row for row in facts.to_pylist() if row["k"] in kept_keys]
    assert [row.asDict() for row in rows] == [{**row, "name": "one" if row["k"] == 1 else None} for row in kept_rows]


def test_spark_reads_a_partitioned_directory_and_its_own_is_overwritten(session):
    write_partitioned("zones/", output_format="parquet", parquet_compression="zstd")
    table = session.read.parquet(str(Path("zones").absolute()))
    assert [row.zone for row in sorted(table.collect())] == PARTITION_VALUES
    table.where("id = 1").write.partitionBy("zone").parquet(str(Path("copy").absolute()))
    write_partitioned("copy/", overwrite=True)
    assert not list(Path("copy").rglob("*.parquet*"))


@pytest.mark.parametrize("name", ["partition_by", "max_file_size"])
def test_directory_option_that_a_cluster_lacks_is_rejected_by_name(session, name):
    with pytest.raises(spilljoin.UsageError, match=f"--{name.replace('_', '-')} is not supported on a cluster"):
        spilljoin.spark.join(session, "orders.csv", "customers.csv", on="customer", output="out/", **{name: "1000"})
