"""The results file in short. `python -m benchmarks.gpu_report.table FILE` prints it again."""

import json
import sys
from collections import Counter
from pathlib import Path

from benchmarks.gpu_report.results import ENGINE, GPU_KIND, IN_A_GRAPH, WITH_TF32

_COLUMNS = (
    "Row, in ms",
    "tsengine",
    "In a graph",
    "torch",
    "With TF32",
    "Fastest peer",
    "Ratio",
    "Roofline",
)
_MAX_FAULTS = 8


def render(document: dict) -> str:
    machine, checks, rows = document["machine"], document["checks"], document["rows"]
    versions = ", ".join(f"{name} {v}" for name, v in machine.get("versions", {}).items() if v)
    lines = ["", f"{machine.get('device', 'No device was reached')}; {versions}"]
    if document["kind"] == GPU_KIND:
        lines += _times(document)
    else:
        lines.append(f"This run is a {document['kind']}.")
    passed = sum(check["status"] == "ok" for check in checks.values())
    lines += ["", f"Checks: {passed} of {len(checks)} passed."]
    runs = Counter(run["status"] for row in rows.values() for run in row["runners"].values())
    lines.append(f"Timings: {', '.join(f'{n} {status}' for status, n in runs.items()) or 'none'}.")
    lines += [f"FAULT: {fault}" for fault in document["faults"][:_MAX_FAULTS]]
    if (more := len(document["faults"]) - _MAX_FAULTS) > 0:
        lines.append(f"... and {more} more faults")
    return "\n".join(lines)


def _times(document: dict) -> list[str]:
    lines = ["", f"| {' | '.join(_COLUMNS)} |", "|---|" + "--:|" * (len(_COLUMNS) - 1)]
    lines += [_row(name, row) for name, row in document["rows"].items() if "ratio" in row]
    if _mark(*document["rows"].values()):
        lines += ["", "A * marks a row in which a peer is missing, so the ratio may be too high."]
    lines.append("")
    for name, call in document["first_calls"].items():
        if call["status"] == "ok":
            seconds = (call[cache]["first_call_s"] for cache in ("cold_cache", "warm_cache"))
            lines.append("- {}: {:.2f} s, or {:.2f} s from the cache".format(name, *seconds))
    return lines


def _row(name: str, row: dict) -> str:
    def time(*runners: str) -> str:
        found = (row["runners"].get(runner, {}).get("median_ms") for runner in runners)
        return next((f"{ms:,.0f}" if ms >= 100 else f"{ms:.3g}" for ms in found if ms), "")

    peer, tf32 = row["fastest_peer"], "torch" + WITH_TF32
    ours, torch = (
        (time(ENGINE), time(ENGINE + IN_A_GRAPH)),
        (time("torch"), time(tf32, tf32 + IN_A_GRAPH)),
    )
    share = f"{row['roofline_share']:.0%}" if "roofline_share" in row else ""
    cells = (name, *ours, *torch, f"{peer} {time(peer)}", f"{row['ratio']:.2f}{_mark(row)}", share)
    return f"| {' | '.join(cells)} |"


def _mark(*rows: dict) -> str:
    return "*" if any(row.get("peers_missing") for row in rows) else ""


if __name__ == "__main__":
    print(render(json.loads(Path(sys.argv[1]).read_text())))
