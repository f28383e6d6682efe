"""Range joins in Polars."""

import polars

from ..model import RangeJoin

SUFFIX = "_right"


def join_ranges(left: polars.LazyFrame, right: polars.LazyFrame, join: RangeJoin) -> polars.LazyFrame:
    left = left.cast(dict.fromkeys(join.left_bounds, polars.Int64))
    right = right.cast(dict.fromkeys(join.right_bounds, polars.Int64)).select(polars.all().name.suffix(SUFFIX))
    if not join.left_on:
        return join_partition(left, right, join)
    # Given an equality, `join_where` tests every pair with equal keys. Without one it uses a range join.
    left_rows, right_rows = polars.collect_all([left, right])
    left_partitions = left_rows.partition_by(join.left_on, as_dict=True)
    right_keys = [name + SUFFIX for name in join.right_on]
    right_partitions = right_rows.partition_by(right_keys, as_dict=True, include_key=False)
    return polars.concat(
        join_partition(partition.lazy(), right_partitions[key].lazy(), join)
        for key, partition in left_partitions.items()
        if key in right_partitions
    )


def join_partition(left: polars.LazyFrame, right: polars.LazyFrame, join: RangeJoin) -> polars.LazyFrame:
    """Joins `left` and `right` on the bounds of `join`, ignoring its keys."""
    left_low, left_high = join.left_bounds
    right_low, right_high = (name + SUFFIX for name in join.right_bounds)
    high_test = polars.sql_expr(f"{left_low} {join.operator} {right_high}")
    if join.has_disjoint_intervals:
        nearest = left.sort(left_high).join_asof(right.sort(right_low), left_on=left_high, right_on=right_low)
        return nearest.filter(high_test)
    return left.join_where(
        right, polars.sql_expr(f"{left_high} {join.operator.replace('<', '>')} {right_low}"), high_test
    )
