"""The workloads, the suites that group them, and their targets."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date

from . import parquet_variants, shapes
from .model import (
    CLICKHOUSE,
    DATAFUSION,
    DUCKDB,
    ENGINES,
    GNU_SORT,
    POLARS,
    POLARS_BIO,
    Baseline,
    Case,
    Filter,
    Join,
    RangeJoin,
    Workload,
)

ORDERS = Join("orders.csv", ("l_orderkey",), ("o_orderkey",))
EARLY_ORDERS = replace(ORDERS, where=Filter("o_orderdate", "<", "1994-01-01"))
URGENT_ORDERS = replace(ORDERS, table="orders.csv.gz", where=Filter("o_orderpriority", "=", "1-URGENT"))
CUSTOMER = Join("customer.csv", ("o_custkey",), ("c_custkey",))
USER_ID = ("user_id",)

REPLICATED = Workload("lineitem.csv", (Join("supplier.csv", ("l_suppkey",), ("s_suppkey",)),))
AREA_CODE = Workload("orders.csv", (replace(CUSTOMER, where=Filter("c_phone", "LIKE", "25-%")),))
SEMIJOIN = Workload("lineitem.csv", (EARLY_ORDERS,))
SPILL = Workload("lineitem.csv", (ORDERS,))
NARROW = replace(SPILL, select=("l_orderkey", "l_extendedprice", "o_orderdate"))
SKEW = Workload("clicks.csv", (Join("users.csv", USER_ID, USER_ID, "left"),))
ANTI = Workload("users.csv", (Join("clicks.csv", USER_ID, USER_ID, "anti"),))
SORTED = Workload("lineitem.sorted.csv", (replace(ORDERS, table="orders.sorted.csv"),))
PARQUET = Workload("lineitem.parquet", (replace(ORDERS, table="orders.parquet"),), output="parquet")
COMPRESSED = Workload("lineitem.csv.zst", (URGENT_ORDERS,))
JSONL = Workload("orders.jsonl", (CUSTOMER,))
CHAIN = Workload("lineitem.csv", (EARLY_ORDERS, replace(CUSTOMER, where=Filter("c_mktsegment", "=", "BUILDING"))))
ASOF = Workload("trades.csv", (Join("quotes.csv", ("symbol",), ("symbol",), asof=("trade_time", "quote_time")),))
CHROM = ("chrom",)
GENES = RangeJoin("genes.csv", CHROM, CHROM, left_bounds=("pos", "pos"), right_bounds=("lo", "hi"))
PEAKS = RangeJoin(
    "peaks.csv", CHROM, CHROM, left_bounds=("start", "stop"), right_bounds=("start", "stop"), is_half_open=True
)
BLOCKS = RangeJoin(
    "blocks.csv", (), (), left_bounds=("address", "address"), right_bounds=("lo", "hi"), has_disjoint_intervals=True
)
RANGES = {
    "range-point": (Workload("positions.csv", (GENES,)), 4, (POLARS_BIO, POLARS, CLICKHOUSE, DUCKDB, DATAFUSION)),
    "range-overlap": (Workload("reads.csv", (PEAKS,)), 4, (POLARS_BIO, POLARS, CLICKHOUSE, DUCKDB, DATAFUSION)),
    "range-keyless": (Workload("addresses.csv", (BLOCKS,)), 2, (POLARS, DUCKDB, DATAFUSION, CLICKHOUSE, POLARS_BIO)),
}
TYPED_TO_CSV = {"typed-to-csv": shapes.with_formats(Workload("orders.csv", (CUSTOMER,)), "parquet", "csv")}
DATED_CHAIN = Workload(
    "lineitem.csv",
    (replace(ORDERS, where=Filter("o_orderdate", "<", date(1995, 3, 15))), CHAIN.joins[1]),
    select=("l_orderkey", "l_extendedprice", "l_shipmode", "l_comment", "o_orderdate", "c_name"),
)
LINEITEM_COLUMNS = (
    *("l_orderkey", "l_partkey", "l_suppkey", "l_linenumber", "l_quantity", "l_extendedprice", "l_discount", "l_tax"),
    *("l_returnflag", "l_linestatus", "l_shipdate", "l_commitdate", "l_receiptdate", "l_shipinstruct", "l_shipmode"),
    "l_comment",
)
ENRICH = Workload(
    "lineitem.csv", (replace(REPLICATED.joins[0], how="left"),), select=(*LINEITEM_COLUMNS, "s_name", "s_nationkey")
)
TYPED = {
    "typed-filtered": (AREA_CODE, 1.5),
    "typed-narrow": (NARROW, 2.5),
    "typed-chain": (DATED_CHAIN, 1.5),
    "typed-enrich": (ENRICH, 5),
}
NESTED_COLUMNS = ("o_orderkey", "o_details", "o_words", "c_name", "c_nationkey")
TYPED_SHAPES = {
    "typed-string-keys": Workload("orders.named.csv", (Join("customer.csv", ("o_custname",), ("c_name",)),)),
    "typed-few-keys": Workload("lineitem.csv", (replace(ORDERS, table="orders.few.csv"),)),
    "typed-nulls": Workload("orders.nulls.csv", (CUSTOMER,)),
    "typed-semi": Workload("lineitem.csv", (Join("orders.few.csv", ("l_suppkey",), ("o_custkey",), "semi"),)),
    "typed-anti": Workload("lineitem.csv", (Join("orders.few.csv", ("l_partkey",), ("o_custkey",), "anti"),)),
    "typed-nested": Workload("orders.nested.csv", (replace(CUSTOMER, how="left"),), select=NESTED_COLUMNS),
    "typed-nested-filtered": replace(AREA_CODE, table="orders.nested.csv", select=NESTED_COLUMNS),
}
MONTH = (parquet_variants.PARTITION_COLUMN,)
LAKE_PRUNED = Workload(
    "lineitem.hive",
    (Join("lineitem.months.parquet", MONTH, MONTH, where=Filter("ship_quarter", "=", "1995-Q2")),),
    select=("l_orderkey", "l_partkey", "l_quantity", "l_extendedprice", "ship_quarter"),
    output="parquet",
)
SORTED_ITEMS = Join("lineitem.sorted.csv", ("o_orderkey",), ("l_orderkey",))
LATE_ORDERS = Join("orders.sorted.csv.zst", ("c_custkey",), ("o_custkey",), where=Filter("o_orderkey", ">=", 100_000))
CLUSTERED = {
    "sorted-filtered": Workload(
        "orders.sorted.csv", (replace(SORTED_ITEMS, where=Filter("l_orderkey", "<", 3_600_000)),)
    ),
    "sorted-row-groups": Workload("orders.sorted.parquet", (SORTED_ITEMS,), select=NARROW.select),
    "sorted-compressed": Workload("orders.sorted.csv.zst", (replace(SORTED_ITEMS, table="lineitem.sorted.csv.zst"),)),
    "clustered-compressed": Workload("customer.csv", (LATE_ORDERS,)),
}

ZSTD = ("--spill-compression", "zstd")
BUDGETS_MIB = (32, 64, 128, 256, 512, 1024, 2048, 4096, 8192)
STRATEGIES = ("replicated", "key-set", "bloom", "reduce-side", "merge")
# Two budgets that lead to the same plan differ by timing noise alone.
MAX_NOISE_RATIO = 1.05


@dataclass(frozen=True)
class Mean:
    """A target for the geometric mean of some cases' ratios."""

    title: str
    cases: tuple[str, ...]
    target: float
    unlimited: bool = False


def order_peers(first: str) -> tuple[str, ...]:
    return (first, *(engine for engine in ENGINES if engine != first))


def create_peer_case(name: str, workload: Workload, target: float, first_peer: str, first_unlimited_peer: str) -> Case:
    return Case(
        name, workload, peers=order_peers(first_peer), unlimited_peers=order_peers(first_unlimited_peer), target=target
    )


def list_main_cases() -> Iterator[Case]:
    yield create_peer_case("replicated", REPLICATED, 10, DATAFUSION, DATAFUSION)
    yield create_peer_case("area-code", AREA_CODE, 4, DATAFUSION, POLARS)
    yield create_peer_case("semijoin", SEMIJOIN, 8, DATAFUSION, DATAFUSION)
    yield create_peer_case("spill", SPILL, 8, CLICKHOUSE, DATAFUSION)
    yield replace(create_peer_case("spill-zstd", SPILL, 3.5, CLICKHOUSE, DATAFUSION), flags=ZSTD)
    yield create_peer_case("narrow", NARROW, 4, DATAFUSION, POLARS)
    yield create_peer_case("skew", SKEW, 5, CLICKHOUSE, CLICKHOUSE)
    yield create_peer_case("anti", ANTI, 5, DATAFUSION, CLICKHOUSE)
    yield create_peer_case("sorted", SORTED, 12, CLICKHOUSE, DATAFUSION)
    yield create_peer_case("parquet", PARQUET, 2, CLICKHOUSE, POLARS)
    yield create_peer_case("compressed", COMPRESSED, 3, DATAFUSION, POLARS)
    yield create_peer_case("jsonl", JSONL, 2, DATAFUSION, DATAFUSION)


def create_typed_case(name: str, workload: Workload, target: float, variant: str = "") -> Case:
    """Returns the case of `workload` from Parquet files of `variant` to Parquet, against the peers with no limit."""
    typed = shapes.with_formats(workload, "parquet", "parquet", variant)
    return Case(name, typed, unlimited_peers=order_peers(POLARS), target=target, is_target_unlimited=True)


def list_writer_cases() -> Iterator[Case]:
    for writer in parquet_variants.WRITERS:
        for name, (workload, _) in (*TYPED.items(), ("parquet", (SPILL, 2))):
            yield create_typed_case(f"{name}-{writer}", workload, 1, writer)


def list_remote_cases() -> Iterator[Case]:
    # DuckDB would have to download an extension to read from S3.
    peers = (POLARS, CLICKHOUSE, DATAFUSION)
    for name, workload in (("spill", SPILL), ("typed-chain", shapes.with_formats(DATED_CHAIN, "parquet", "parquet"))):
        yield Case(f"{name}-s3", workload, unlimited_peers=peers, target=1.5, is_target_unlimited=True, is_remote=True)


def list_small_cases() -> Iterator[Case]:
    yield Case("100-rows", shapes.HUNDRED_ROWS, within_seconds=0.010)
    yield Case("1-thread", SPILL, flags=("--threads", "1"))
    yield Case("2-threads", SPILL, flags=("--threads", "2"), baseline=Baseline(("1-thread",), 1 / 1.8))


def list_input_cases() -> Iterator[Case]:
    plain, near_plain = Workload("orders.csv", (CUSTOMER,)), Baseline(("plain-csv",), 2, per_byte=True)
    yield Case("plain-csv", plain)
    yield Case("piped", plain, piped=True, baseline=near_plain)
    for dialect in ("crlf", "quoted", "multiline"):
        yield Case(dialect, replace(plain, table=f"orders.{dialect}.csv"), baseline=near_plain)
    yield Case("shards", replace(plain, table="orders.shards"), baseline=near_plain)
    for name, workload in (("parquet", PARQUET), ("compressed", COMPRESSED), ("jsonl", JSONL)):
        yield Case(f"{name}-128MiB", workload, memory=128)
    yield Case("spill-32MiB", SPILL, memory=32)
    yield Case("sorted-32MiB", SORTED, memory=32)


def list_order_cases() -> Iterator[Case]:
    sort = Workload("lineitem.csv", sort_on="l_orderkey")
    yield Case("sort-vs-gnu", sort, peers=(GNU_SORT,), target=3)
    yield Case("sort-vs-duckdb", sort, peers=(DUCKDB,), target=2)
    yield Case("order-left", replace(SPILL, order="left"), peers=(DUCKDB,), target=2)
    yield Case("order-key", replace(SPILL, order="key"), peers=(DUCKDB,), target=2)


def list_feature_cases() -> Iterator[Case]:
    yield create_peer_case("chain", CHAIN, 4, DATAFUSION, DATAFUSION)
    yield Case("plain-spill", SPILL)
    near_plain = Baseline(("plain-spill",), 1.3)
    for match in ("trim", "case", "number"):
        yield Case(f"match-{match}", SPILL, flags=("--match", match), baseline=near_plain)
    yield Case("validate", SPILL, flags=("--validate", "m:1"), baseline=near_plain)
    yield Case("indicator", replace(SPILL, indicator="side"), baseline=near_plain)
    yield Case("unmatched-left", SPILL, flags=("--unmatched-left", "unmatched.csv"), baseline=near_plain)


def list_range_cases() -> Iterator[Case]:
    for name, (workload, target, peers) in RANGES.items():
        yield Case(name, workload, unlimited_peers=peers, target=target, is_target_unlimited=True)
    yield replace(create_peer_case("asof", ASOF, 3, CLICKHOUSE, CLICKHOUSE), is_target_unlimited=True)


def list_range_scaling_cases() -> Iterator[Case]:
    for case in list_range_cases():
        tenth_workload = shapes.with_formats(case.workload, "csv", "csv", "tenth")
        tenth = Case(f"{case.name}-tenth-32MiB", tenth_workload, memory=32, flags=("--spill-compression", "none"))
        yield tenth
        yield replace(tenth, name=f"{case.name}-32MiB", workload=case.workload, baseline=Baseline((tenth.name,), 15))


def list_budget_cases() -> Iterator[Case]:
    smaller = None
    for memory in BUDGETS_MIB:
        case = Case(f"budget-{memory}MiB", SPILL, memory=memory, baseline=smaller)
        smaller = Baseline((case.name,), MAX_NOISE_RATIO)
        yield case
    for name, workload in (("replicated", REPLICATED), ("semijoin", SEMIJOIN), ("spill", SPILL), ("sorted", SORTED)):
        yield from compare_strategies(name, workload, 1.15)


def compare_strategies(name: str, workload: Workload, max_ratio: float) -> Iterator[Case]:
    """Yields a case for each forced strategy, then one in which `auto` may take `max_ratio` times the best."""
    forced = [
        Case(f"{name}-by-{strategy}", workload, flags=("--strategy", strategy), may_refuse=True)
        for strategy in STRATEGIES
    ]
    yield from forced
    baseline = Baseline(tuple(case.name for case in forced), max_ratio)
    yield Case(f"{name}-by-auto", workload, baseline=baseline)


def list_clustered_cases() -> Iterator[Case]:
    for name, workload in CLUSTERED.items():
        yield from compare_strategies(name, workload, 1.3)


def create_parity_cases(workloads: dict[str, Workload], first_peer: str) -> Iterator[Case]:
    """Returns cases whose only target is to be at least as fast as every peer."""
    return (Case(name, workload, peers=order_peers(first_peer), target=1) for name, workload in workloads.items())


def list_huge_cases() -> Iterator[Case]:
    yield Case("huge", SPILL, flags=ZSTD, peers=(DUCKDB,), larger_than_ram=True)


SUITES = {
    "main": tuple(list_main_cases()),
    "small": tuple(list_small_cases()),
    "inputs": tuple(list_input_cases()),
    "order": tuple(list_order_cases()),
    "features": tuple(list_feature_cases()),
    "ranges": tuple(list_range_cases()),
    "range-scaling": tuple(list_range_scaling_cases()),
    "budgets": tuple(list_budget_cases()),
    "clustered": tuple(list_clustered_cases()),
    "shapes": tuple(create_parity_cases(shapes.WORKLOADS, POLARS)),
    "large-shapes": tuple(create_parity_cases(shapes.LARGE, CLICKHOUSE)),
    "formats": tuple(create_parity_cases(shapes.PAIRS | TYPED_TO_CSV, POLARS)),
    "typed": tuple(create_typed_case(name, workload, target) for name, (workload, target) in TYPED.items()),
    "typed-writers": tuple(list_writer_cases()),
    "typed-shapes": tuple(create_typed_case(name, workload, 2) for name, workload in TYPED_SHAPES.items()),
    "lake": (Case("lake-pruned", LAKE_PRUNED, unlimited_peers=ENGINES, target=1.5, is_target_unlimited=True),),
    "remote": tuple(list_remote_cases()),
    "huge": tuple(list_huge_cases()),
}
CASES = {case.name: case for suite in SUITES.values() for case in suite}

PLAIN_CSV = ("replicated", "area-code", "semijoin", "spill", "narrow", "skew", "anti")
HEADLINE = (*PLAIN_CSV, "sorted", "parquet", "compressed", "jsonl")
MEANS = (
    Mean("Plain CSV workloads, against the fastest peer at the same setting", PLAIN_CSV, 6),
    Mean("All main workloads, against the fastest peer at the same setting", HEADLINE, 5),
    Mean("All main workloads, against the fastest peer with no limit", HEADLINE, 3, unlimited=True),
    Mean("Parquet workloads, against the fastest peer with no limit", (*TYPED, "parquet"), 2.2, unlimited=True),
)


def select_cases(names: list[str]) -> list[Case]:
    """Returns the named suites and cases, with their baseline cases, in suite order."""
    requested = [case for name in names for case in (SUITES[name] if name in SUITES else (CASES[name],))]
    selected = {case.name for case in requested}
    selected.update(name for case in requested if case.baseline for name in case.baseline.cases)
    return [case for case in CASES.values() if case.name in selected]
