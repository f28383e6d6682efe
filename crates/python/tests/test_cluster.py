"""Tests the driver and its tasks on a mock of Spark, which is faster and adversarial: it runs tasks in any order and
twice each, and delivers messages in any order."""

import functools
import itertools
import json
import os
import random
from pathlib import Path
from types import SimpleNamespace

import pyarrow
import pyarrow.parquet
import pytest
from tables import (
    STRATEGIES,
    assert_fails_like_local,
    assert_matches_local,
    ignore_warnings,
    write_table,
    write_tables,
)

import spilljoin
import spilljoin.spark

pytestmark = ignore_warnings


class MockRdd:
    def __init__(self, partitions):
        self.partitions = partitions
        self.rng = random.Random(len(partitions))

    def mapPartitionsWithIndex(self, task):
        attempts = list(enumerate(self.partitions)) * 2
        self.rng.shuffle(attempts)
        task_results = {index: list(task(index, items)) for index, items in attempts}
        return MockRdd([task_results[index] for index in range(len(self.partitions))])

    def flatMap(self, task):
        return self.mapPartitionsWithIndex(lambda _, items: task(*items))

    def map(self, task):
        return self.flatMap(lambda item: [task(item)])

    def partitionBy(self, count, partition_of):
        messages = self.collect()
        self.rng.shuffle(messages)
        return MockRdd([[item for item in messages if partition_of(item[0]) == index] for index in range(count)])

    def treeReduce(self, merge, depth):
        return functools.reduce(merge, self.collect())

    def collect(self):
        return [item for items in self.partitions for item in items]


SESSION = SimpleNamespace(
    sparkContext=SimpleNamespace(
        defaultParallelism=2,
        parallelize=lambda items, count: MockRdd([[item] for item in items]),
        broadcast=lambda value: SimpleNamespace(value=value, destroy=lambda: None),
    )
)


@pytest.fixture(autouse=True)
def tables(example_directory):
    write_tables()


@pytest.mark.parametrize("how", ["inner", "left", "right", "full", "semi", "anti"])
@pytest.mark.parametrize("strategy", [None, *STRATEGIES])
@pytest.mark.parametrize("sides", [("left.csv", "right.csv"), ("right.csv", "left.csv")])
def test_every_strategy_matches_local_join(how, strategy, sides):
    if (how, strategy) == ("full", "replicated"):
        with pytest.raises(spilljoin.UsageError, match="replicated cannot serve a full join"):
            assert_matches_local(SESSION, *sides, how=how, strategy=strategy)
        return
    stats = assert_matches_local(SESSION, *sides, how=how, **({"strategy": strategy} if strategy else {}))
    assert sorted(table["rows_read"] for table in stats["inputs"]) == [500, 3000]
    is_local = stats["strategy"] == "replicated" or (stats["strategy"] == "key-set" and how in ("semi", "anti"))
    assert (stats["shuffled_bytes"] == 0) == is_local


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    "options",
    [
        {"how": "left", "left_where": "id > 700", "right_where": "id < 300", "select": "key, right.id + 1 AS next"},
        {"how": "right", "condition": "number(left.id) > 4 * right.id", "indicator": "side", "suffix": "2"},
        {"how": "anti", "condition": "left.note = right.note", "match": "blanks"},
        {"where": "note_right LIKE 'x%'", "on": None, "left_on": "upper(key)", "right_on": "key", "match": "case"},
        {"how": "cross", "on": None, "right_where": "id < 2"},
        {"where": "id < 0"},
    ],
)
def test_filters_and_columns(strategy, options):
    assert_matches_local(SESSION, strategy=strategy, **options)


@pytest.mark.parametrize("layout", [{}, {"ending": "\r\n"}, {"ending": "\r"}, {"start": "\ufeffA title\n\n"}])
@pytest.mark.parametrize("split_size", [997, 30_000])
def test_file_can_be_split_at_any_offset(layout, split_size):
    write_table("left.csv", 200 if split_size < 1000 else 3000, range(1500, 3000), seed=3, **layout)
    stats = assert_matches_local(SESSION, how="left", strategy="replicated", cluster={"split_size": split_size})
    assert stats["tasks"]["map"] >= 10


@pytest.mark.parametrize("extension", ["tsv", "jsonl", "parquet", "csv.gz", "jsonl.zst"])
def test_every_format_is_read_and_written(extension):
    Path("one.csv").write_text("one\n1\n")
    spilljoin.join("left.csv", "one.csv", how="cross", select="left.*", output=f"left.{extension}")
    stats = assert_matches_local(SESSION, f"left.{extension}", output=f"out.{extension}", how="full", strategy="bloom")
    assert all(name.endswith((extension, "_SUCCESS")) for name in os.listdir(f"out.{extension}"))
    assert stats["inputs"][0]["rows_read"] == 3000


def test_parquet_file_is_split_by_row_group():
    table = pyarrow.table({"key": [f"k{row % 4000}" for row in range(20_000)], "n": range(20_000)})
    pyarrow.parquet.write_table(table, "left.parquet", row_group_size=1100)
    stats = assert_matches_local(SESSION, "left.parquet", how="left", where="n > 5000", cluster={"split_size": "40KiB"})
    assert stats["tasks"]["map"] > 3


def test_small_files_share_a_task():
    os.mkdir("shards")
    for shard in range(30):
        write_table(f"shards/{shard}.csv", 50 * (shard % 3), range(1500, 2000), seed=shard)
    assert assert_matches_local(SESSION, "shards")["tasks"]["map"] in range(2, 5)


def test_tables_over_budget_spill_and_runtime_filter_reduces_shuffle():
    for name, rows in (("left.csv", 400_000), ("right.csv", 300_000)):
        Path(name).write_text("key,n\n" + "".join(f"{row * 7919 % rows},{row}\n" for row in range(rows)))
    options = {"on": "key", "memory": "16MiB", "split_size": "1GiB", "partitions": 2, "overwrite": True}
    join = functools.partial(spilljoin.spark.join, SESSION, "left.csv", "right.csv", output="out", **options)
    whole, semi = join(), join(how="semi")
    assert [(stats["strategy"], stats["rows_out"]) for stats in (whole, semi)] == [("reduce-side", 300_000)] * 2
    plain, filtered = (join(right_where="n < 30000", strategy=strategy) for strategy in ("reduce-side", "bloom"))
    assert plain["rows_out"] == filtered["rows_out"] == 30_000
    assert filtered["shuffled_bytes"] < plain["shuffled_bytes"] / 4
    for strategy in ("replicated", "key-set"):
        with pytest.raises(spilljoin.BudgetError, match=f"--strategy {strategy}.*outgrows"):
            join(strategy=strategy)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("row", ["1,2", '1,k,"a"b', '1,k,"never closed', "one,k,note"])
def test_first_bad_row_fails_job_like_local_join(strategy, row):
    header, _, rows = Path("left.csv").read_bytes().partition(b"\n")
    Path("left.csv").write_bytes(header + b"\n" + (rows + row.encode() + b"\n") * 3)
    assert (
        assert_fails_like_local(SESSION, "left.csv", "right.csv", strategy=strategy, left_where="id >= 0").line > 3000
    )


def test_bad_value_in_a_pair_is_located():
    Path("right.csv").write_text("key,price\nk1,2\nk0,free\n")
    assert (
        assert_fails_like_local(SESSION, "left.csv", "right.csv", strategy="bloom", select="id * price AS cost").line
        == 3
    )


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"then": [spilljoin.Step("right.csv", on="key")]}, "then"),
        ({"order": "key"}, "--order"),
        ({"strategy": "merge"}, "--strategy merge"),
        ({"validate": "m:1"}, "--validate"),
        ({"keep": "first"}, "--keep"),
        ({"asof": "number(left.id) >= right.id"}, "--asof"),
        ({"unmatched_left": "x.csv"}, "--unmatched-left"),
        ({"unmatched_right": "x.csv"}, "--unmatched-right"),
        ({"right_bad_rows": "skip"}, "--bad-rows skip"),
        ({"rejects": "x.csv"}, "--rejects"),
        ({"threads": 2}, "--threads"),
    ],
)
def test_unsupported_option_is_rejected_by_name(options, name):
    with pytest.raises(spilljoin.UsageError, match=f"{name}.* not supported on a cluster"):
        spilljoin.spark.join(SESSION, "left.csv", "right.csv", on="key", output="out", **options)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("table", "name"), [(pyarrow.table({"key": ["k1"]}), "an Arrow table"), (["left.csv"] * 2, "a list of paths")]
)
def test_unsupported_table_is_rejected_by_name(table, name):
    with pytest.raises(spilljoin.UsageError, match=f"{name}.* not supported on a cluster"):
        spilljoin.spark.join(SESSION, table, "right.csv", on="key", output="out")


def test_only_an_earlier_result_is_overwritten_and_only_when_asked():
    join = functools.partial(spilljoin.spark.join, SESSION, right="right.csv", on="key", output="out")
    assert_matches_local(SESSION, how="full")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    with pytest.raises(spilljoin.UsageError, match="exists"):
        join("left.csv")
    with pytest.raises(spilljoin.UsageError, match="would become a file of this input"):
        join("out", overwrite=True)
    with pytest.raises(spilljoin.UsageError, match="holds an input"):
        join(min(Path("out").glob("part-*")), overwrite=True)
    os.makedirs("home/letters")
    with pytest.raises(spilljoin.UsageError, match="letters is not a join's result"):
        join("left.csv", output="home", overwrite=True)
    Path("home/letters").rename("home/part-drawings")
    with pytest.raises(spilljoin.UsageError, match="part-drawings is not a join's result"):
        join("left.csv", output="home", overwrite=True)
    with pytest.raises(spilljoin.UsageError, match="also an output"):
        join("left.csv", overwrite=True, stats="left.csv")
    with pytest.raises(spilljoin.DataError):
        join("left.csv", overwrite=True, where="note > 1")
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before
    assert_matches_local(SESSION, how="semi", cluster={"overwrite": True})


@pytest.mark.parametrize(
    ("output", "cause"), [("s3://bucket/out", "a URL is not supported"), ("out.orc", "does not write")]
)
def test_unsupported_output_scheme_or_format_is_rejected(output, cause):
    before = set(os.listdir())
    with pytest.raises(spilljoin.UsageError, match=cause):
        spilljoin.spark.join(SESSION, "left.csv", "right.csv", on="key", output=output)
    assert set(os.listdir()) == before


def test_statistics_and_warnings_cover_all_tasks():
    Path("right.csv").write_text("key\nK0\n")
    with pytest.warns(spilljoin.JoinWarning, match="--match case"):
        stats = spilljoin.spark.join(
            SESSION, "left.csv", "right.csv", on="key", output="out", strategy="bloom", stats="stats.json"
        )
    assert stats == json.loads(Path("stats.json").read_text())
    write_tables()
    distributed = assert_matches_local(SESSION, output="full", how="full", strategy="reduce-side")
    local = spilljoin.join("left.csv", "right.csv", on="key", how="full", strategy="reduce-side", output="alone.csv")
    assert distributed["steps"] == local["steps"]


def test_overwrite_keeps_the_old_result_when_any_rename_fails(monkeypatch):
    join = functools.partial(spilljoin.spark.join, SESSION, "left.csv", "right.csv", on="key", output="out")
    join()
    old_result = {path: path.read_bytes() for path in Path("out").iterdir()}
    rename = Path.rename
    for failing_index in itertools.count():
        call_indexes = itertools.count()

        def rename_or_fail(source, target, call_indexes=call_indexes, failing_index=failing_index):
            if next(call_indexes) == failing_index:
                raise OSError("injected failure")
            return rename(source, target)

        monkeypatch.setattr(Path, "rename", rename_or_fail)
        try:
            join(how="semi", overwrite=True)
            break
        except spilljoin.FileError:
            assert {path: path.read_bytes() for path in Path("out").iterdir()} == old_result
    assert failing_index > len(old_result)
    assert [path.name for path in Path("out").glob("_*")] == ["_SUCCESS"]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_partition_columns_and_scan_warnings_reach_the_driver(strategy):
    for day, text in (("01", "id,qty\n1,5\nid,qty\n2,6\n"), ("02", "id,qty\n3,7\n")):
        Path(f"sales/day={day}").mkdir(parents=True)
        Path(f"sales/day={day}/part.csv").write_text(text)
    Path("days.csv").write_text("day,name\n01,first\n")
    with pytest.warns(spilljoin.JoinWarning, match="repeat the header"):
        spilljoin.spark.join(SESSION, "sales", "days.csv", on="day", output="out", strategy=strategy)
    lines = {line for part in Path("out").glob("part-*") for line in part.read_text().splitlines()}
    assert lines == {"id,qty,day,name", "1,5,01,first", "2,6,01,first"}
