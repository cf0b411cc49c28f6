"""The README's chart of the headline rows."""

from pathlib import Path

from benchmarks.report.headline import headline_rows
from benchmarks.report.results import Results

_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "tsengine", "font.size": 10}


def bars(results: Results) -> dict[str, dict[str, float]]:
    """For each colour, how many times faster than the torch loop each row is."""
    rows = headline_rows(results)
    ours = {name: row.ratio("torch") for name, row in rows.items()}
    theirs = {name: ours[name] / row.ratio() for name, row in rows.items()}
    return {"tsengine": ours, "fastest peer": theirs}


def label(ratio: float) -> str:
    return f"{ratio:.1f}x" if ratio < 10 else f"{ratio:.0f}x"


def draw(results: Results, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(8.5, 4.2), layout="constrained")
        axes = figure.subplots()
        sides = zip(bars(results).items(), (-0.2, 0.2), ("#1f6fb4", "#b3b3b3"), strict=True)
        for (runner, ratios), shift, colour in sides:
            places = [place + shift for place in range(len(ratios))]
            lengths = [ratio - 1 for ratio in ratios.values()]
            drawn = axes.barh(places, lengths, 0.38, left=1, color=colour, label=runner)
            axes.bar_label(drawn, list(map(label, ratios.values())), padding=3)
        axes.set(xscale="log", xlabel="times faster than a torch loop")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_yticks(range(len(ratios)), list(ratios))
        axes.margins(x=0.12)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="upper right")
        figure.savefig(path, metadata={"Date": None, "Creator": None})
