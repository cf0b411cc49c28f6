"""The rows that the README shows, under the names that it gives them."""

from benchmarks.report.markdown import number, table
from benchmarks.report.results import Record, Results
from benchmarks.report.tables import caption

HEADLINE = {
    ("rollout", "Markov MLP, 100,000 x 64"): "MLP of 61 parameters, 100,000 x 64",
    ("rollout", "Sunspot CNN, 16,384 x 24"): "CNN of 6,401 parameters, 16,384 x 24",
    ("rollout", "RNN 8, 100,000 x 7"): "RNN of 8 units, 100,000 x 7",
    ("rollout", "RNN 8 per series, 100,000 x 7"): "The same, a model per series",
    ("batch sweep", "RNN 8, 1 x 7"): "RNN of 8 units on one series, 1 x 7",
    ("rollout", "LSTM 64, 1,024 x 24"): "LSTM of 64 units, 1,024 x 24",
    ("rollout of graphs", "TCN, 2,048 x 24"): "Residual TCN, 2,048 x 24",
    ("training", "Sales RNN x 256, in order"): "Training an RNN for each of 256 series, per model",
}


def headline_machine(machines: list[Results]) -> Results:
    """The first of the CPUs that have measured the most of these rows."""
    cpus = (results for results in machines if results.machine.device == "cpu")
    return max(cpus, key=lambda results: len(headline_rows(results)))


def headline_rows(results: Results) -> dict[str, Record]:
    found = {row.key: row for row in results.rows if "torch" in row.timings}
    return {name: found[*key, 1] for key, name in HEADLINE.items() if (*key, 1) in found}


def headline(results: Results) -> str:
    def cells(name: str, row: Record) -> dict[str, str]:
        peer = row.fastest_peer
        return {
            "Work": name,
            "tsengine ms": number(row.ours.median_ms),
            "torch loop ms": number(row.timings["torch"].median_ms),
            "Fastest peer ms": f"{peer} {number(row.timings[peer].median_ms)}",
            "Speed-up over it": f"{row.ratio():.1f}",
        }

    rows = headline_rows(results)
    return f"{table(map(cells, rows, rows.values()))}\n\n{caption(results, rows.values())}"
