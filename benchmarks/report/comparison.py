"""The engine's times in two sets of results, side by side."""

from statistics import median

from benchmarks.report.markdown import spread, table
from benchmarks.report.results import Results, Timing

_MIN_SAMPLES = 3


def comparison(old: list[Results], new: list[Results]) -> str:
    """Each side may have several runs, and then its spread spans them all."""
    before, after = _timings(old), _timings(new)
    if not (shared := [key for key in before if key in after]):
        raise ValueError("the two results have no row in common")
    old[0].machine.require_same(new[0].machine)
    return table(
        {
            "Row": ": ".join(key),
            "Old ms": spread(before[key]),
            "New ms": spread(after[key]),
            "Speed-up": f"{before[key].median_ms / after[key].median_ms:.2f}",
            "Verdict": _verdict(before[key], after[key]),
        }
        for key in shared
    )


def _timings(runs: list[Results]) -> dict[tuple[str, str], Timing]:
    def pooled(each: list[Timing]) -> Timing:
        if len(each) == 1:
            return each[0]
        ends = min(one.p10_ms for one in each), max(one.p90_ms for one in each)
        samples = sum(one.samples for one in each)
        return Timing(median(one.median_ms for one in each), *ends, samples)

    rows = [row for run in runs for row in run.rows]
    return {
        (row.section, row.title): pooled([one.ours for one in rows if one.key == row.key])
        for row in rows
    }


def _verdict(old: Timing, new: Timing) -> str:
    if min(old.samples, new.samples) < _MIN_SAMPLES:
        return "too few calls"
    if new.p90_ms < old.p10_ms:
        return "faster"
    return "slower" if new.p10_ms > old.p90_ms else "within the spread"
