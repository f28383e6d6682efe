"""Writes results as Markdown and JSON."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from . import charts, targets
from .launch import Measurement
from .machine import Machine
from .model import DATAFUSION, SPILLJOIN, TOOLS
from .runner import REPEAT_RATIO, TIMEOUT_RATIO, CaseResult, RunOptions, find_fastest
from .suites import SUITES
from .targets import Results


@dataclass(frozen=True)
class RunMetadata:
    command: str
    date: str
    scale: float
    output: str
    machine: Machine
    method: RunOptions


def save(directory: Path, run: RunMetadata, results: Results) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    cases = [
        {
            **asdict(result),
            "ratio": targets.compute_speedup(result),
            "unlimited_ratio": targets.compute_speedup(result, unlimited=True),
            "verdicts": [asdict(check) for check in targets.check_case(result, results)],
        }
        for result in results.values()
    ]
    means = [asdict(check) for check in targets.check_means(results)]
    (directory / "results.json").write_text(
        json.dumps({**asdict(run), "cases": cases, "means": means}, indent=1, default=str) + "\n"
    )
    (directory / "results.md").write_text(format_markdown(run, results))
    for name, drawing in charts.draw(results, run.method.reuse_peers).items():
        if drawing:
            (directory / name).write_text(drawing)
        else:
            (directory / name).unlink(missing_ok=True)


def format_markdown(run: RunMetadata, results: Results) -> str:
    blocks = ["# Benchmark results", "\n".join(f"- {line}" for line in format_preamble(run))]
    for suite, cases in SUITES.items():
        if selected := [results[case.name] for case in cases if case.name in results]:
            blocks += [
                f"## {suite}",
                format_table([format_summary(result, results) for result in selected]),
                *format_details(selected),
            ]
    if means := [f"- {check}" for check in targets.check_means(results)]:
        blocks += ["## Geometric means", "\n".join(means)]
    if failed := list(format_failures(results)):
        blocks += ["## Failures", "\n".join(failed)]
    return "\n\n".join(blocks) + "\n"


def format_preamble(run: RunMetadata) -> Iterator[str]:
    method = run.method
    yield f"`{run.command}` on {run.date}, at scale {run.scale:g}; output {run.output}."
    yield f"{run.machine.hardware}."
    yield ", ".join(f"{tool} {run.machine.versions[tool]}" for tool in method.tools) + "."
    yield f"Times are the best of {method.runs} or more, without Python's start-up."
    yield "Memory is the whole process's peak resident size, so mapped files and a peer's Python count."
    yield "Rows are checked against DuckDB's by count and hash; * marks a time whose rows were not checked."
    if DATAFUSION in method.tools:
        yield "DataFusion cannot write to a device: Arrow's writer formats its CSV, and other formats go to a file."
    if not method.thorough:
        yield f"A peer is stopped at {TIMEOUT_RATIO:g} times the best time so far, and repeated below {REPEAT_RATIO:g}."
    if method.reuse_peers:
        yield "**The peers' figures are saved from an earlier run; only spilljoin was timed in this one.**"


def format_summary(result: CaseResult, results: Results) -> dict[str, str]:
    row = {
        "Workload": result.case.name,
        "Input": f"{result.input_bytes / 1e6:,.0f} MB" if result.input_bytes >= 5e5 else f"{result.input_bytes:,} B",
        "Rows out": f"{int(result.fingerprint.split()[0]):,}",
        SPILLJOIN: format_cell(result.spilljoin),
    }
    for setting, peers, unlimited in (
        ("same setting", result.peers, False),
        ("no limit", result.unlimited_peers, True),
    ):
        peer, ratio = find_fastest(peers), targets.compute_speedup(result, unlimited)
        row[f"Fastest peer, {setting}"] = (
            f"{peer} {format_cell(peers[peer])}" if peer else "none finished" if peers else ""
        )
        row["Ratio, no limit" if unlimited else "Ratio"] = f"{ratio:.2f}x" if ratio else ""
    return {**row, "Target": "; ".join(map(str, targets.check_case(result, results)))}


def format_details(results: list[CaseResult]) -> Iterator[str]:
    for title, comparisons in (
        ("at the same memory setting", {result.case.name: result.peers for result in results}),
        ("with no limit", {result.case.name: result.unlimited_peers for result in results}),
    ):
        rows = [
            {"Workload": name, **{tool: format_cell(comparison.get(tool)) for tool in TOOLS}}
            for name, comparison in comparisons.items()
            if len(comparison) > 1
        ]
        if rows:
            yield from (f"Every peer {title}:", format_table(rows))


def format_failures(results: Results) -> Iterator[str]:
    for name, result in results.items():
        unlimited = {f"{tool} with no limit": measurement for tool, measurement in result.unlimited_peers.items()}
        for tool, measurement in {SPILLJOIN: result.spilljoin, **result.peers, **unlimited}.items():
            if measurement and measurement.status == "failed":
                yield f"- {name}, {tool}: `{measurement.note.replace('`', '')}`"


def format_cell(measurement: Measurement | None) -> str:
    if measurement is None or measurement.status == "failed":
        return "failed" if measurement else ""
    time = f"{measurement.seconds:.2f} s" if measurement.seconds >= 0.1 else f"{measurement.seconds * 1000:.1f} ms"
    if measurement.status == "stopped":
        return f"slower than {time}"
    resources = "; ".join(filter(None, (f"{measurement.peak_bytes / 2**20:,.0f} MiB", measurement.traffic)))
    return f"{time}{'' if measurement.checked else '*'} ({resources})"


def format_table(rows: list[dict[str, str]]) -> str:
    """Returns a Markdown table, padded for reading in a terminal. Empty columns are omitted."""
    widths = {name: max(len(name), *(len(row[name]) for row in rows)) for name in rows[0] if any(r[name] for r in rows)}
    lines = [{name: name for name in widths}, {name: "-" * width for name, width in widths.items()}, *rows]
    return "\n".join("| " + " | ".join(line[name].ljust(widths[name]) for name in widths) + " |" for line in lines)
