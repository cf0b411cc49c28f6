"""A table for each section of the results."""

from collections.abc import Callable
from statistics import geometric_mean

from benchmarks.report.markdown import number, spread, table
from benchmarks.report.results import NAIVE, Machine, Record, Results

Cells = dict[str, str]

_ESTIMATED_SERIES = 100_000_000


def section_table(results: Results, section: str) -> str:
    rows = results.section(section)
    lines = [_COLUMNS.get(section, _speed)(row) for row in rows]
    if section.endswith(("forward", "backward")) and len(rows) > 1 and rows[0].ratio():
        mean = geometric_mean(row.ratio() for row in rows)
        lines.append(
            {"Workload": f"Geometric mean of these {len(rows)}", "Speed-up": f"{mean:.2f}"}
        )
    return table(lines)


def processor(machine: Machine) -> str:
    return f"{machine['processor']}, {machine['instruction set']}, {machine['threads']} threads"


def machines(results: Results) -> str:
    """A paragraph for each one."""
    described = (_machine(results.machine_of(row.section)) for row in results.rows)
    return "\n\n".join(dict.fromkeys(described))


def _machine(facts: Machine) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in facts["versions"].items())
    return (
        f"{processor(facts)}; measured peaks {facts['GFLOP/s']:.0f} GFLOP/s in float32 and "
        f"{facts['GB/s']:.0f} GB/s from memory.\n{versions}."
    )


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"


def _speed(row: Record) -> Cells:
    peer, ratio = row.fastest_peer, row.ratio()
    theirs, eager = row.timings.get(peer), row.timings.get("torch")
    return {
        "Workload": row.name,
        "tsengine ms": spread(row.ours),
        "torch ms": number(eager.median_ms) if eager and len(row.timings) > 2 else "",
        "Fastest peer ms": f"{peer} {spread(theirs)}" if theirs else "",
        "Peer compile s": f"{theirs.compile_s:.1f}" if theirs and peer not in _EAGER else "",
        "Speed-up": "" if not ratio else f"{ratio:.2f}" if ratio >= 1 else f"**{ratio:.2f}**",
        "Of roofline": f"{_percent(row.share_of_roofline)} {row.limit}" if row.limit else "",
        "Missing peers": ", ".join(row.absent),
    }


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


_EAGER = ("torch", "torch stacked", "torch vmap", "NumPy")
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
