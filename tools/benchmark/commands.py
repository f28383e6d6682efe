"""The command lines of spilljoin and GNU sort."""

import os
from pathlib import Path

from .model import Job, Join, RangeJoin


def build_spilljoin_command(job: Job, binary: Path) -> list[str]:
    workload = job.workload
    first, *others = (source.url or str(source.path) for source in job.sources)
    arguments = ["-" if job.piped else first]
    if workload.sort_on:
        arguments = ["sort", *arguments, "--on", workload.sort_on]
    for step, (join, path) in enumerate(zip(workload.joins, others, strict=True)):
        arguments += [*(["then"] if step else []), path, *build_join_flags(join)]
    options = {
        "--select": ",".join(workload.select),
        "--indicator": workload.indicator,
        "--order": workload.order,
        "--memory": f"{job.memory}MiB",
        "--temp-dir": str(job.temp_directory),
        "-o": str(job.output),
    }
    return [str(binary), *arguments, *job.flags, *flatten_options(options), "--quiet"]


def build_join_flags(join: Join) -> list[str]:
    left, right = ",".join(join.left_on), ",".join(join.right_on)
    keys = {"--on": left} if left == right else {"--left-on": left, "--right-on": right}
    return flatten_options(
        {
            **keys,
            "--how": None if join.how == "inner" else join.how,
            "--where": join.where.sql() if join.where else None,
            "--condition": format_range_condition(join) if isinstance(join, RangeJoin) else None,
            "--asof": "number({}) >= number({})".format(*join.asof) if join.asof else None,
        }
    )


def format_range_condition(join: RangeJoin) -> str:
    (left_low, left_high), (right_low, right_high) = join.left_bounds, join.right_bounds
    if left_low == left_high and not join.is_half_open:
        return f"number({left_low}) BETWEEN {right_low} AND {right_high}"
    return (
        f"number(left.{left_low}) {join.operator} right.{right_high} AND "
        f"number(right.{right_low}) {join.operator} left.{left_high}"
    )


def flatten_options(options: dict[str, str | None]) -> list[str]:
    return [argument for flag, value in options.items() if value for argument in (flag, value)]


def build_gnu_sort_command(job: Job) -> list[str]:
    """Returns a command that stably sorts the rows below the header. No field before the key may contain a comma."""
    source = job.sources[0]
    key = source.columns.index(job.workload.sort_on) + 1
    script = 'exec <"$1" >"$2"; shift 2; IFS= read -r header; echo "$header"; LC_ALL=C exec sort "$@"'
    flags = f"--stable -t, -k{key},{key} --buffer-size={job.memory}M --parallel={len(os.sched_getaffinity(0))}".split()
    return ["sh", "-c", script, "sh", str(source.path), str(job.output), *flags, "-T", str(job.temp_directory)]
