"""Translates a workload to SQL for the engines that accept it."""

from ..model import Filter, Job, Join, Source
from .dialect import Dialect
from .range_sql import build_range_query

MIRRORED = {"LEFT": "RIGHT", "RIGHT": "LEFT"}


def quote(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def build_query(job: Job, dialect: Dialect) -> str:
    workload = job.workload
    if workload.range_join:
        return build_range_query(job, workload.range_join, dialect)
    integers = {column for join in workload.joins for column in join.asof or ()}

    def table(source: Source, where: Filter | None, extra: str = "") -> str:
        items = (
            f'CAST("{name}" AS BIGINT) AS "{name}"' if name in integers else f'"{name}"' for name in source.columns
        )
        return f"SELECT {', '.join(items)}{extra} FROM {dialect.scan(source)}" + (
            f" WHERE {where.sql()}" if where else ""
        )

    # Join a chain starting from its smallest table, since no peer can infer that order from CSV files.
    filters = (None, *(join.where for join in workload.joins))
    text, columns = table(job.sources[-1], filters[-1]), job.sources[-1].columns
    for step, join in reversed(list(enumerate(workload.joins))):
        source = job.sources[step]
        numbered = workload.order == "left" and step == 0
        left = table(source, filters[step], ", row_number() OVER () AS place" if numbered else "")
        items = map_output_columns(join, source.columns, columns)
        columns = workload.select if step == 0 and workload.select else tuple(items)
        clause = format_join_clause(join, left, text, source.size < job.sources[step + 1].size, dialect)
        text = "SELECT " + ", ".join(f'{items[name]} AS "{name}"' for name in columns) + f" FROM {clause}"
    if workload.indicator:
        text = f"SELECT *, 'both' AS {workload.indicator} FROM ({text})"
    if workload.sequence:
        text += f" ORDER BY {'l.place' if workload.order == 'left' else workload.sequence}"
    return text


def map_output_columns(join: Join, left: tuple[str, ...], right: tuple[str, ...]) -> dict[str, str]:
    items = {name: f'l."{name}"' for name in left}
    for name in () if join.how in ("semi", "anti") else right:
        if name not in items or join.how == "right":
            items[name] = f'r."{name}"'
        elif join.how == "full":
            # ClickHouse is fastest when it fills a missing side with empty strings.
            items[name] = f"""coalesce(nullif(l."{name}", ''), r."{name}")"""
    return items


def format_join_clause(join: Join, left: str, right: str, left_is_smaller: bool, dialect: Dialect) -> str:
    predicates = [f'l."{one}" = r."{other}"' for one, other in zip(join.left_on, join.right_on, strict=True)]
    first, second, keyword = f"({left}) AS l", f"({right}) AS r", join.how.upper()
    if join.asof:
        condition = dialect.format_asof_condition(predicates, 'l."{}" >= r."{}"'.format(*join.asof))
        where = f' WHERE r."{join.asof[1]}" IS NOT NULL' if dialect.has_match_condition else ""
        return f"{first} ASOF JOIN {second} {condition}{where}"
    if join.how in ("semi", "anti"):
        # Only the right table's keys are needed, so its file size does not predict the build size.
        keyword = f"LEFT {keyword}" if dialect.sided_semi_joins else keyword
    elif dialect.build_side == ("right" if left_is_smaller else "left"):
        first, second, keyword = second, first, MIRRORED.get(keyword, keyword)
    return f"{first} {keyword} JOIN {second} ON {' AND '.join(predicates)}"
