"""Overlap joins of BED files, compared with `bedtools intersect`."""

import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

import spilljoin

pytestmark = pytest.mark.skipif(
    not shutil.which("bedtools") and not os.environ.get("CI"), reason="bedtools is not installed"
)

CHROMOSOME_LENGTH = 2_000_000
SHARED_CHROMOSOMES = ("chr1", "chr2", "chr10", "chrX")
OVERLAP_CONDITION = "number(left.start) < right.stop AND number(right.start) < left.stop"
BEDTOOLS_FLAGS = {"inner": ("-wa", "-wb"), "left": ("-loj",), "semi": ("-u",), "anti": ("-v",)}


def generate_intervals(rng, chromosomes, count):
    """Returns half-open intervals with log-uniform lengths. None is empty, since bedtools widens an empty one."""
    starts = (rng.randrange(10, CHROMOSOME_LENGTH) for _ in range(count))
    return [(rng.choice(chromosomes), start, start + round(3 * 1000 ** rng.random())) for start in starts]


def derive_boundary_intervals(chromosome, start, stop):
    """Returns intervals that are identical, nested, enclosing, book-ended, and overlapping by one base."""
    bounds = [
        (start, stop),
        (start + 1, stop - 1),
        (start - 1, stop + 1),
        (start - 10, start),
        (stop, stop + 10),
        (start - 10, start + 1),
        (stop - 1, stop + 10),
    ]
    return [(chromosome, *pair) for pair in bounds]


def write_bed(path, rng, shared_intervals, exclusive_chromosome, long_intervals):
    intervals = [*generate_intervals(rng, (*SHARED_CHROMOSOMES, exclusive_chromosome), 2000), *long_intervals]
    for interval in shared_intervals:
        intervals += rng.choices(derive_boundary_intervals(*interval), k=3)
    lines = [
        f"{chromosome}\t{start}\t{stop}\t{path.stem}_{index}\n"
        for index, (chromosome, start, stop) in enumerate(intervals)
    ]
    lines += rng.sample(lines, 50)
    rng.shuffle(lines)
    path.write_text("".join(lines))


@pytest.fixture(params=[1, 2], ids="seed-{}".format)
def bed_paths(request):
    rng = random.Random(request.param)
    shared_intervals = generate_intervals(rng, SHARED_CHROMOSOMES, 400)
    left, right = Path("reads.bed"), Path("peaks.bed")
    write_bed(left, rng, shared_intervals, "chrY", [("chr1", 0, 250_000_000), ("chrX", 900_000, 1_800_000)])
    write_bed(right, rng, shared_intervals, "chrM", [("chr2", 0, 250_000_000), ("chrX", 100_000, 1_000_000)])
    return left, right


def read_rows(text):
    return [line.split("\t") for line in text.splitlines()]


def run_bedtools(left, right, how):
    """Returns the rows of `bedtools intersect` in spilljoin's layout: one key column, and nulls as empty fields."""
    command = ["bedtools", "intersect", "-a", left, "-b", right, *BEDTOOLS_FLAGS[how]]
    rows = read_rows(subprocess.check_output(command, text=True, timeout=60))
    return [row[:4] + (["", "", ""] if row[4:5] == ["."] else row[5:]) for row in rows]


@pytest.mark.parametrize("strategy", ["auto", "reduce-side"])
@pytest.mark.parametrize("how", BEDTOOLS_FLAGS)
def test_overlap_join_matches_bedtools(bed_paths, how, strategy):
    expected = run_bedtools(*bed_paths, how)
    spilljoin.join(
        *bed_paths,
        output="out.tsv",
        format="tsv",
        no_header=True,
        columns=["chrom", "start", "stop", "name"],
        on="chrom",
        condition=OVERLAP_CONDITION,
        how=how,
        strategy=strategy,
    )
    _, *actual = read_rows(Path("out.tsv").read_text())
    assert len(expected) > 500
    assert sorted(actual) == sorted(expected)
