"""The results file in short. `python -m benchmarks.gpu_report.table FILE` prints it again."""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path
from statistics import geometric_mean

from benchmarks.gpu_report.results import ENGINE, GPU_KIND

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
    lines = ["", "| Row | tsengine ms | Fastest peer ms | Ratio | Roofline | Target |"]
    lines.append("|---|--:|--:|--:|--:|---|")
    families = defaultdict(list)
    for name, row in document["rows"].items():
        if "ratio" in row and (family := row["target"].get("family")):
            families[family].append(row)
        elif "ratio" in row:
            lines.append(_row(name, row))
    for family, rows in families.items():
        ratios, met = [row["ratio"] for row in rows], sum(row.get("met", False) for row in rows)
        spread = f"{geometric_mean(ratios):.2f}{_mark(*rows)} ({min(ratios):.2f} at worst)"
        target = f"{rows[0]['target']['ratio']}x, met by {met} of {len(rows)}"
        lines.append(f"| {family}, geometric mean | | | {spread} | | {target} |")
    if _mark(*document["rows"].values()):
        lines += ["", "* A peer is missing, so the ratio may be too high."]
    for name, call in document["first_calls"].items():
        if call["status"] == "ok":
            seconds = (call[cache]["first_call_s"] for cache in ("cold_cache", "warm_cache"))
            lines.append("{}: {:.2f} s, or {:.2f} s from the cache".format(name, *seconds))
    return lines


def _row(name: str, row: dict) -> str:
    peer = row["fastest_peer"]
    ours, theirs = (row["runners"][runner]["median_ms"] for runner in (ENGINE, peer))
    share = f"{row['roofline_share']:.0%}" if "roofline_share" in row else ""
    target = f"{row['target']['ratio']}x, {'met' if row['met'] else 'missed'}"
    times = f"{ours:.4g} | {peer} {theirs:.4g}"
    return f"| {name} | {times} | {row['ratio']:.2f}{_mark(row)} | {share} | {target} |"


def _mark(*rows: dict) -> str:
    return "*" if any(row.get("peers_missing") for row in rows) else ""


if __name__ == "__main__":
    print(render(json.loads(Path(sys.argv[1]).read_text())))
