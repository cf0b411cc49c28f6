"""A table for each section of the results. One machine gives the times, and all their speed-ups."""

from collections.abc import Callable, Iterable

from benchmarks.report.markdown import number, speed_up, spread, table
from benchmarks.report.results import (
    ENGINE,
    IN_A_GRAPH,
    NAIVE,
    WITH_TF32,
    Record,
    Results,
    is_peer,
)

Cells = dict[str, str]

_ESTIMATED_SERIES = 100_000_000


def section_table(machines: list[Results], section: str) -> str:
    """The times are those of the first machine that has the section."""
    if not (machines := [results for results in machines if results.section(section)]):
        raise ValueError(f"the results have no row of the section {section!r}")
    first, *others = machines
    rows = first.section(section)
    if section in _COLUMNS:
        return f"{table(map(_COLUMNS[section], rows))}\n\n{caption(first, rows)}"
    lines = {row.title: _speed(row) for row in rows}
    for results in others:
        for row in results.section(section):
            column = f"On {results.machine.name}" + f", {row.scale} x" * (row.scale > 1)
            lines.setdefault(row.name, {"Workload": row.name})[column] = _speed_up(row)
    ran = (f" {one.machine.name} ran {_versions(one.section(section))}." for one in others)
    return f"{table(lines.values())}\n\n{caption(first, rows)}{''.join(ran)}"


def caption(results: Results, rows: Iterable[Record]) -> str:
    return f"Measured on {results.machine.hardware}, with tsengine {_versions(rows)}."


def machines_table(machines: list[Results]) -> str:
    def cells(results: Results) -> Cells:
        machine = results.machine
        return {
            "Machine": machine.name,
            "Hardware": machine.hardware,
            "Peak GFLOP/s": number(machine.gflops),
            "Peak GB/s": number(machine.gigabytes_per_s),
            "Libraries": ", ".join(map(" ".join, machine.versions.items())),
            "GPU tests": machine.tests or "",
        }

    notes = (f"{one.machine.name}: {row.note}" for one in machines for row in one.rows if row.note)
    return "\n\n".join([table(map(cells, machines)), *dict.fromkeys(notes)])


def gpu_times(machines: list[Results]) -> str:
    """Of the large rollouts and training runs, whose speed-ups are in their sections' tables."""

    def times(results: Results) -> str:
        kinds = ("rollout", "training")
        rows = [row for row in results.rows if row.scale > 1 and row.section.startswith(kinds)]
        moved = {"Workload": "", "Speed-up": ""}
        lines = ({f"{row.scale} times this": row.name} | _speed(row) | moved for row in rows)
        return f"{table(lines)}\n\n{caption(results, rows)}"

    return "\n\n".join(times(one) for one in machines if one.machine.device == "cuda")


def _versions(rows: Iterable[Record]) -> str:
    return " and ".join(sorted({row.version for row in rows}))


def _speed(row: Record) -> Cells:
    def ms(*runners: str) -> str:
        times = (row.timings[runner].median_ms for runner in runners if runner in row.timings)
        return number(min(times, default=None))

    peer, share = row.fastest_peer, row.share_of_roofline or 0
    percent = f"{share:.0%}" if share >= 0.01 else "under 1%"
    return {
        "Workload": row.title,
        "tsengine ms": spread(row.ours),
        "In a graph ms": ms(ENGINE + IN_A_GRAPH),
        "Of roofline": f"{percent} {row.limit}" if row.limit else "",
        "torch ms": ms("torch") if peer != "torch" else "",
        "With TF32 ms": ms(*(runner for runner in row.timings if WITH_TF32 in runner)),
        "Fastest peer ms": f"{peer} {ms(peer)}" if peer else "",
        "Speed-up": _speed_up(row),
    }


def _speed_up(row: Record) -> str:
    """A dagger marks a row that lacks a peer, which might have been the fastest."""
    ratio = row.ratio()
    return speed_up(ratio) + "†" * any(map(is_peer, row.absent)) if ratio else ""


def _figure(row: Record, name: str, style: str, runner: str | None = None) -> str:
    timing = row.timings.get(runner) if runner else row.ours
    return format(timing.figures[name], style) if timing and name in timing.figures else ""


def _accuracy(row: Record) -> Cells:
    score, style = ("OWA", ".3f") if "OWA" in row.ours.figures else ("sMAPE", ".2f")
    return {
        "Data": row.name,
        "sMAPE": _figure(row, "sMAPE", ".2f"),
        "MASE": _figure(row, "MASE", ".3f"),
        "OWA": _figure(row, "OWA", ".3f"),
        "Seasonal naive": (naive := _figure(row, score, style, NAIVE)) and f"{score} {naive}",
        **{f"{level}% coverage": _figure(row, f"covered {level}", ".1f") for level in (80, 95)},
        "Seconds": spread(row.ours, 1e3),
    }


def _retail(row: Record) -> Cells:
    return {
        "Sales: cutoffs x horizon": row.name,
        "MASE": _figure(row, "MASE", ".3f"),
        "Seasonal naive": _figure(row, "MASE", ".3f", NAIVE),
        **{f"{level}% coverage": _figure(row, f"covered {level}", ".1f") for level in (80, 95)},
        "Seconds": spread(row.ours, 1e3),
    }


def _intermittent(row: Record) -> Cells:
    return {
        "Intermittent sales": row.name,
        "RMSSE": _figure(row, "RMSSE", ".3f"),
        "Seasonal naive": _figure(row, "RMSSE", ".3f", NAIVE),
        "Total forecast / total sold": _figure(row, "total", ".2f"),
    }


def _example(row: Record) -> Cells:
    scores = dict(row.ours.figures)
    naive, seconds = scores.pop("last value"), scores.pop("training s")
    return {
        "Example and test metric": row.name,
        "Networks": ", ".join(f"{name} {score:.4g}" for name, score in scores.items()),
        "Last value": f"{naive:.4g}",
        "Training s": f"{seconds:.2g}",
    }


def _start_up(row: Record) -> Cells:
    stages = ("import torch", "set-up", "first call", "second call")
    times = {f"{stage.capitalize()} ms": number(row.ours.figures.get(stage)) for stage in stages}
    return {"In a new process": row.name, "Start to exit s": spread(row.ours, 1e3)} | times


def _memory(row: Record) -> Cells:
    extra = max(0, row.ours.figures["extra MB"])
    return {
        "Call": row.name,
        "Result MB": _figure(row, "result MB", ".0f"),
        "Extra MB": f"{extra:.0f}",
    }


def _frames(row: Record) -> Cells:
    return {"From a pandas frame": row.name, "Seconds": spread(row.ours, 1e3)}


def _job(row: Record) -> Cells:
    baseline = row.timings.get("pyarrow")
    return {
        "Series": row.name,
        "Job s": spread(row.ours, 1e3),
        "pyarrow s": spread(baseline, 1e3) if baseline else "",
        "Ratio to pyarrow": number(1 / row.ratio()) if baseline else "",
        "Peak MB": _figure(row, "peak MB", ",.0f"),
    }


def _job_rate(row: Record) -> Cells:
    rate = row.ours.figures["series/s"]
    hours = _ESTIMATED_SERIES / rate / 3600
    estimate = f"{60 * hours:.0f} minutes" if hours < 1.5 else f"{hours:.2g} hours"
    return {"Job": row.name, "Measured series/s": number(rate), "Estimated time": estimate}


_COLUMNS: dict[str, Callable[[Record], Cells]] = {
    "accuracy": _accuracy,
    "intermittent": _intermittent,
    "retail": _retail,
    "examples": _example,
    "start-up": _start_up,
    "memory": _memory,
    "frames": _frames,
    "jobs": _job,
    "job rates": _job_rate,
}
