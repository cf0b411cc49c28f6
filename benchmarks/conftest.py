"""Ends a run with each workload's ratio to its fastest peer, as a Markdown table."""

import os
from collections import defaultdict
from statistics import geometric_mean, median

import pytest
import torch

import tsengine as te

os.environ["JAX_PLATFORMS"] = "cpu"  # these are the CPU's rows, and JAX would take a GPU


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    samples, notes = defaultdict(lambda: defaultdict(list)), {}
    for result in filter(None, config._benchmarksession.benchmarks):
        samples[result.group][result.extra_info["runner"]] += [
            seconds / result.extra_info.get("per", 1) for seconds in result.stats.data
        ]
        notes[result.group] = result.extra_info

    write = terminalreporter.write_line
    write(f"\nMedians, on {te.instruction_set()} with {torch.get_num_threads()} threads:\n")
    write("| Workload | tsengine ms | torch ms | Fastest peer ms | Ratio | Target |")
    write("|---|--:|--:|--:|--:|--:|")
    families = defaultdict(list)
    for label, runners in samples.items():
        peers = {runner: 1e3 * median(times) for runner, times in runners.items()}
        ours = peers.pop("tsengine", None)
        if ours and "torch" in peers:
            fastest, note = min(peers, key=peers.get), notes[label]
            ratio = peers[fastest] / ours
            if against := note.get("against"):
                label, ratio = f"{label} (ratio to {against})", peers[against] / ours
            families[note.get("family"), note.get("mean_target")].append(ratio)
            times = f"{ours:.3g} | {peers['torch']:.4g} | {fastest} {peers[fastest]:.3g}"
            write(f"| {label} | {times} | {verdict(ratio, note['target'])} |")
    for (family, target), ratios in families.items():
        if family:
            write(f"| {family}, geometric mean | | | | {verdict(geometric_mean(ratios), target)} |")


def verdict(ratio, target):
    return f"{ratio:.2f} | {target}{'' if ratio >= target else ', missed'}"
