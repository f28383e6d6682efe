"""Seeded tables that are hard to split, and assertions that compare a cluster join with a local join."""

import csv
import json
import random
from collections import Counter
from pathlib import Path

import pyarrow
import pytest

import spilljoin
import spilljoin.spark

STRATEGIES = ["replicated", "key-set", "bloom", "reduce-side"]
# Some of these values look like row boundaries to a reader that starts inside them.
NOTES = ["plain", "", 'say "hi"', "a,b", "x\ny", "x\r\ny", "\n7,k7,fake\n8,k8,fake\n" * 20, "é" * 200]

ignore_warnings = pytest.mark.filterwarnings("ignore::spilljoin.JoinWarning")


def write_table(path, rows, keys, seed, start="", ending="\n"):
    """Writes a CSV table with duplicate and null keys, in which a tenth of the rows share one key."""
    rng = random.Random(seed)
    with open(path, "w", newline="", encoding="utf-8") as file:
        file.write(start)
        writer = csv.writer(file, lineterminator=ending, quoting=csv.QUOTE_ALL if ending == "\r" else csv.QUOTE_MINIMAL)
        writer.writerow(["id", "key", "note"])
        for row in range(rows):
            key = rng.choices(["", f"k{keys.start}", f"k{rng.choice(keys)}"], [1, 2, 17])[0]
            writer.writerow([row, key, rng.choice(NOTES)])


def write_tables(rows=3000):
    write_table("left.csv", rows, range(0, rows), seed=1)
    write_table("right.csv", rows // 6, range(rows // 2, 2 * rows), seed=2)


def read_row_counts(path):
    """Returns the column names of a file or directory, and the count of each distinct row."""
    Path("one.csv").write_text("one\n1\n")
    table = pyarrow.table(spilljoin.join(path, "one.csv", how="cross", select="left.*"))
    return table.column_names, Counter(map(repr, table.to_pylist()))


def assert_matches_local(session, left="left.csv", right="right.csv", output="out", on="key", cluster=None, **options):
    """Asserts that a cluster join and a local join return the same rows, and returns the cluster's statistics."""
    cluster = {"split_size": "100KiB", "partitions": 3, **(cluster or {})}
    options = {"on": on, "memory": "64MiB", **options}
    stats = spilljoin.spark.join(session, left, right, output=output, **cluster, **options)
    local = "alone" + ("".join(Path(output).suffixes) or ".csv")
    expected = spilljoin.join(left, right, output=local, **{**options, "strategy": None})
    assert read_row_counts(output) == read_row_counts(local)
    assert stats["rows_out"] == expected["rows_out"]
    assert [path.name for path in Path(output).iterdir() if not path.name.startswith("part-")] == ["_SUCCESS"]
    assert stats["strategy"] == options.get("strategy", stats["strategy"])
    return stats


def assert_fails_like_local(session, left, right, cluster=None, **options):
    """Asserts that a cluster join and a local join raise the same error, and that no output is left."""
    left, right, options = Path(left).absolute(), Path(right).absolute(), {"on": "key", "memory": "64MiB", **options}
    with pytest.raises(spilljoin.Error) as local:
        spilljoin.join(left, right, output="alone.csv", threads=1, **options)
    with pytest.raises(type(local.value)) as distributed:
        spilljoin.spark.join(
            session, left, right, output="out", **{"split_size": "100KiB", **(cluster or {})}, **options
        )
    assert (str(distributed.value), distributed.value.line) == (str(local.value), local.value.line)
    assert not Path("out").exists()
    return distributed.value


PARTITION_VALUES = ["plain", "../up", "a=b", "50%", "%41", "a b+c", "é", "line\nbreak", "NULL", "x._COPYING_", None]


def write_partitioned(output, **options):
    """Writes a table that is partitioned by `zone`, in which the row `id` has `PARTITION_VALUES[id]`."""
    rows = [{"id": index, "zone": zone} for index, zone in enumerate(PARTITION_VALUES)]
    Path("zones.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    spilljoin.join("zones.jsonl", "zones.jsonl", on="id", how="semi", output=output, partition_by=["zone"], **options)
