"""Ends a run with each workload's ratio to its fastest peer, as a Markdown table."""

from collections import defaultdict

import pytest
import torch

import tsengine as te


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    times, targets = defaultdict(dict), {}
    for result in config._benchmarksession.benchmarks:
        if result:
            times[result.group][result.extra_info["runner"]] = 1e3 * result.stats.median
            targets[result.group] = result.extra_info["target"]

    write = terminalreporter.write_line
    write(f"\nMedians, on {te.instruction_set()} with {torch.get_num_threads()} threads:\n")
    write("| Workload | tsengine ms | torch ms | Fastest peer ms | Ratio | Target |")
    write("|---|--:|--:|--:|--:|--:|")
    for label, peers in times.items():
        ours = peers.pop("tsengine", None)
        if ours and "torch" in peers:
            fastest = min(peers, key=peers.get)
            ratio = peers[fastest] / ours
            verdict = "" if ratio >= targets[label] else ", missed"
            write(
                f"| {label} | {ours:.3g} | {peers['torch']:.4g} | {fastest} {peers[fastest]:.3g} "
                f"| {ratio:.1f} | {targets[label]}{verdict} |"
            )
