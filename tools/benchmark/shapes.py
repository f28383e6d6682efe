"""Joins of tables unlike TPC-H. Their sizes do not follow --scale."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, get_args

from .model import Format, How, Join, Workload


@dataclass(frozen=True)
class Shape:
    """Two tables that share a range of keys. The counts of rows are per megabyte of input, roughly."""

    left_rows: int
    right_rows: int
    columns: int = 6
    """Columns per table, excluding the key."""
    style: Literal["number", "composite", "unicode"] = "number"
    repeats: int = 1
    """Rows per key in the smaller table."""
    overlap: float = 1
    """The fraction of one table's keys that also occur in the other."""


SHAPES = {
    "composite-keys": Shape(5300, 1400, style="composite"),
    "200-columns": Shape(400, 100, columns=199),
    "2-columns": Shape(48000, 12000, columns=1),
    "non-ascii": Shape(8000, 2000, style="unicode"),
    "many-to-many": Shape(7500, 7500, repeats=5),
    "small-left": Shape(150, 15000),
    "no-matches": Shape(12000, 3000, overlap=0),
    "half-matches": Shape(7500, 7500, overlap=0.5),
}

DATAGEN_ARGUMENTS: dict[str, list[str]] = {}
"""The arguments with which datagen writes each file."""


def define_workload(name: str, shape: Shape) -> Workload:
    keys = min(shape.left_rows, shape.right_rows) // shape.repeats
    sides = (("left", shape.left_rows, 0), ("right", shape.right_rows, round(keys * (1 - shape.overlap))))
    for seed, (side, rows, first_key) in enumerate(sides):
        DATAGEN_ARGUMENTS[f"{name}-{side}.csv"] = (
            f"shape --prefix {side}_ --rows {rows} --keys {keys} --first-key {first_key} "
            f"--columns {shape.columns} --style {shape.style} --seed {seed}"
        ).split()
    on = ("site", "path", "part") if shape.style == "composite" else ("key",)
    return Workload(f"{name}-left.csv", (Join(f"{name}-right.csv", on, on),))


def define_sized_workload(name: str, megabytes: int) -> Workload:
    shape = SHAPES[name]
    shape = replace(shape, left_rows=shape.left_rows * megabytes, right_rows=shape.right_rows * megabytes)
    return define_workload(f"{name}-{megabytes}MB", shape)


def with_join_type(workload: Workload, how: How) -> Workload:
    return replace(workload, joins=(replace(workload.joins[0], how=how),))


def with_formats(workload: Workload, source: Format, output: Format, variant: str = "") -> Workload:
    suffix = f".{variant}.{source}" if variant else f".{source}"
    first, *others = (table.replace(".csv", suffix) for table in workload.tables)
    joins = tuple(replace(join, table=table) for join, table in zip(workload.joins, others, strict=True))
    return replace(workload, table=first, joins=joins, output=output)


HUNDRED_ROWS = define_workload("100-rows", Shape(100, 100))
WORKLOADS = {
    **{f"{name}-{size}MB": define_sized_workload(name, size) for size in (1, 100) for name in SHAPES},
    **{
        f"{how}-100MB": with_join_type(define_sized_workload("half-matches", 100), how)
        for how in get_args(How)
        if how != "inner"
    },
}
LARGE = {f"{name}-2GB": define_sized_workload(name, 2000) for name in ("composite-keys", "200-columns", "2-columns")}
PAIRS = {
    f"{source}-to-{output}": with_formats(define_sized_workload("non-ascii", 100), source, output)
    for source, output in product(get_args(Format), repeat=2)
    if (source, output) != ("csv", "csv")
}
