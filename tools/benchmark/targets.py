"""Evaluates results against their targets."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import geometric_mean

from .runner import CaseResult, find_fastest
from .suites import MEANS

Results = dict[str, CaseResult]


@dataclass(frozen=True)
class TargetCheck:
    text: str
    met: bool | None
    """None if a required measurement is missing."""

    def __str__(self) -> str:
        return f"{self.text}: " + {True: "met", False: "MISSED", None: "not judged"}[self.met]


def get_spilljoin_seconds(result: CaseResult) -> float | None:
    return result.spilljoin.seconds if result.spilljoin and result.spilljoin.status == "finished" else None


def compute_speedup(result: CaseResult, unlimited: bool = False) -> float | None:
    """Returns the time of the fastest peer that finished, divided by spilljoin's."""
    peers = result.unlimited_peers if unlimited else result.peers
    peer, seconds = find_fastest(peers), get_spilljoin_seconds(result)
    return peers[peer].seconds / seconds if peer and seconds else None


def check_case(result: CaseResult, results: Results) -> Iterator[TargetCheck]:
    case, spilljoin_run = result.case, result.spilljoin
    if spilljoin_run is None:
        return
    if spilljoin_run.status != "finished":
        refused = (
            case.may_refuse and spilljoin_run.status == "failed" and not spilljoin_run.note.startswith("wrong rows")
        )
        yield TargetCheck("finishes with the right rows", None if refused else False)
        return
    if spilljoin_run.peak_bytes > case.memory << 20:
        yield TargetCheck(f"within {case.memory} MiB", False)
    if case.target:
        achieved = compute_speedup(result, case.is_target_unlimited)
        yield TargetCheck(f"{case.target:g}x", achieved >= case.target if achieved else None)
    if case.within_seconds:
        yield TargetCheck(f"under {case.within_seconds * 1000:g} ms", spilljoin_run.seconds < case.within_seconds)
    if bound := case.baseline:
        others = [results[name] for name in bound.cases if name in results]
        times = {
            other.case.name: seconds * (result.input_bytes / other.input_bytes if bound.per_byte else 1)
            for other in others
            if (seconds := get_spilljoin_seconds(other))
        }
        if not times:
            yield TargetCheck(f"against {', '.join(bound.cases)}", None)
            return
        best = min(times, key=times.__getitem__)
        multiple, unit = spilljoin_run.seconds / times[best], " per byte" if bound.per_byte else ""
        yield TargetCheck(f"{multiple:.2f} of {best}{unit}, at most {bound.at_most:.3g}", multiple <= bound.at_most)


def check_means(results: Results) -> Iterator[TargetCheck]:
    """Checks the geometric means. A mean over a subset of its workloads is reported with `met` set to None."""
    for mean in MEANS:
        ratios = [
            speedup
            for name in mean.cases
            if name in results and (speedup := compute_speedup(results[name], mean.unlimited))
        ]
        if ratios:
            value = geometric_mean(ratios)
            text = f"{mean.title} ({len(ratios)} of {len(mean.cases)}): {value:.2f}x, target {mean.target:g}x"
            yield TargetCheck(text, value >= mean.target if len(ratios) == len(mean.cases) else None)


def has_missed_target(results: Results) -> bool:
    case_checks = [check for result in results.values() for check in check_case(result, results)]
    return any(check.met is False for check in (*case_checks, *check_means(results)))
