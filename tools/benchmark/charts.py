"""Draws results as SVG bar charts."""

from collections.abc import Callable
from dataclasses import dataclass
from html import escape

from .launch import Measurement
from .model import BUDGET_MIB, SPILLJOIN
from .runner import CaseResult, find_fastest
from .suites import HEADLINE
from .targets import Results

WIDTH, LABELS, BARS, BAR_HEIGHT, GAP, TOP = 760, 110, 490, 14, 10, 64
COLORS = ("#d9480f", "#495057", "#adb5bd")


@dataclass(frozen=True)
class Bar:
    value: float
    label: str


Groups = dict[str, list[Bar]]


def draw(results: Results, peers_reused: bool) -> dict[str, str | None]:
    """Returns the SVG of each chart by file name, or None for a chart with no data in `results`."""
    headline = [result for name, result in results.items() if name in HEADLINE]
    saved = " (saved)" if peers_reused else ""
    series = (f"spilljoin at {BUDGET_MIB} MiB", f"fastest peer at {BUDGET_MIB} MiB{saved}", f"with no limit{saved}")
    budgets = {
        f"{result.case.memory} MiB": [create_bar("", result.spilljoin, create_time_bar)]
        for name, result in results.items()
        if name.startswith("budget-")
    }
    return {
        "time.svg": draw_chart("Time (shorter is better)", series, group_with_peers(headline, create_time_bar)),
        "memory.svg": draw_chart(
            "Peak resident memory (shorter is better)", series, group_with_peers(headline, create_memory_bar)
        ),
        "budget.svg": draw_chart("Time of the spill workload against the memory budget", (SPILLJOIN,), budgets),
    }


def create_time_bar(measurement: Measurement) -> Bar:
    return Bar(measurement.seconds, f"{measurement.seconds:.2f} s")


def create_memory_bar(measurement: Measurement) -> Bar:
    return Bar(measurement.peak_bytes, f"{measurement.peak_bytes / 2**20:,.0f} MiB")


def create_bar(tool: str, measurement: Measurement | None, measure: Callable[[Measurement], Bar]) -> Bar:
    if measurement is None or measurement.status != "finished":
        return Bar(0, measurement.status if measurement else "no figure")
    return Bar(measure(measurement).value, f"{measure(measurement).label} {tool}")


def group_with_peers(results: list[CaseResult], measure: Callable[[Measurement], Bar]) -> Groups:
    def create_fastest_bar(peers: dict[str, Measurement]) -> Bar:
        tool = find_fastest(peers) or ""
        return create_bar(tool, peers.get(tool), measure)

    return {
        result.case.name: [
            create_bar("", result.spilljoin, measure),
            create_fastest_bar(result.peers),
            create_fastest_bar(result.unlimited_peers),
        ]
        for result in results
    }


def draw_chart(title: str, series: tuple[str, ...], groups: Groups) -> str | None:
    longest = max((bar.value for bars in groups.values() for bar in bars), default=0)
    if not longest:
        return None
    parts = [draw_text(12, 24, title, 'font-size="15" font-weight="bold"')]
    for index, name in enumerate(series):
        x = LABELS + index * 210
        parts += [draw_rectangle(x, 37, BAR_HEIGHT, COLORS[index]), draw_text(x + 20, 48, name)]
    y = TOP
    for name, bars in groups.items():
        parts.append(draw_text(LABELS - 8, y + len(bars) * BAR_HEIGHT / 2 + 4, name, 'text-anchor="end"'))
        for bar, color in zip(bars, COLORS, strict=False):
            length = BARS * bar.value / longest
            parts += [draw_rectangle(LABELS, y, length, color), draw_text(LABELS + length + 5, y + 11, bar.label)]
            y += BAR_HEIGHT
        y += GAP
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" viewBox="0 0 {WIDTH} {y}" '
        f'font-family="sans-serif" font-size="12" fill="#212529" role="img">\n<title>{escape(title)}</title>\n'
        '<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def draw_rectangle(x: float, y: float, width: float, color: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{BAR_HEIGHT - 1}" fill="{color}"/>'


def draw_text(x: float, y: float, content: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(content)}</text>'
