"""Translates a range join to SQL."""

from ..model import Job, RangeJoin, Source
from . import BINNED
from .dialect import Dialect

# A wider bin has more pairs to test, and a narrower one repeats more rows.
BIN_WIDTH = 1 << 11


def build_range_query(job: Job, join: RangeJoin, dialect: Dialect) -> str:
    left_source, right_source = job.sources
    left = format_scan(left_source, join.left_bounds, dialect)
    right = format_scan(right_source, join.right_bounds, dialect)
    (left_low, left_high), (right_low, right_high) = join.left_bounds, join.right_bounds
    keys = [f"l.{one} = r.{other}" for one, other in zip(join.left_on, join.right_on, strict=True)]
    low_test, high_test = f"r.{right_low} {join.operator} l.{left_high}", f"l.{left_low} {join.operator} r.{right_high}"
    if BINNED in job.flags:
        left, right = repeat_per_bin(left, join.left_bounds), repeat_per_bin(right, join.right_bounds)
        # A pair may share several bins, so it is kept only in the bin where its intersection starts.
        keys += ["l.bin = r.bin", f"l.bin = greatest(l.{left_low}, r.{right_low}) // {BIN_WIDTH}"]
    if join.has_disjoint_intervals and BINNED not in job.flags:
        if not keys and dialect.asof_needs_key:
            left, right = (f"SELECT *, materialize(0) AS constant_key FROM ({side})" for side in (left, right))
            keys = ["l.constant_key = r.constant_key"]
        condition = dialect.format_asof_condition(keys, f"l.{left_high} >= r.{right_low}")
        clause = f"({left}) AS l ASOF JOIN ({right}) AS r {condition} WHERE {high_test}"
    else:
        tables = [f"({left}) AS l", f"({right}) AS r"]
        if dialect.build_side == ("right" if left_source.size < right_source.size else "left"):
            tables.reverse()
        clause = f"{' JOIN '.join(tables)} ON {' AND '.join([*keys, low_test, high_test])}"
    items = [
        *(f"l.{name} AS {name}" for name in left_source.columns),
        *(f"r.{name} AS {name}_right" for name in right_source.columns if name not in join.right_on),
    ]
    return f"SELECT {', '.join(items)} FROM {clause}"


def format_scan(source: Source, bounds: tuple[str, str], dialect: Dialect) -> str:
    items = (f"CAST({name} AS BIGINT) AS {name}" if name in bounds else name for name in source.columns)
    return f"SELECT {', '.join(items)} FROM {dialect.scan(source)}"


def repeat_per_bin(select: str, bounds: tuple[str, str]) -> str:
    """Returns a DuckDB query that repeats each row of `select` for every bin that intersects its `bounds`."""
    low, high = bounds
    return f"SELECT *, unnest(generate_series({low} // {BIN_WIDTH}, {high} // {BIN_WIDTH})) AS bin FROM ({select})"
