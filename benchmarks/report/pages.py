"""Publishes results, and fills the docs from them. A page has a placeholder for each table:

<!-- results: SECTION -->
<!-- end -->
"""

import re
from pathlib import Path

from benchmarks.report import chart
from benchmarks.report.headline import headline, headline_machine
from benchmarks.report.results import PUBLISHED, ROOT, Results, in_order, published
from benchmarks.report.tables import gpu_times, machines_table, section_table

CHART = ROOT / "docs" / "speed.svg"
PLACEHOLDER = re.compile(
    r"^(<!-- results: (.+?) -->\n).*?^(<!-- end -->)", re.MULTILINE | re.DOTALL
)
_SUMMARIES = {
    "headline": lambda machines: headline(headline_machine(machines)),
    "machines": machines_table,
    "gpu times": gpu_times,
}


def publish(results: Results, suite: list[tuple[str, str]]) -> None:
    """Merges the rows into their machine's file. `suite` has every row's section and name."""
    if flaw := _flaw(results, suite):
        raise ValueError(f"nothing was published, as {flaw}")
    machines = {each.file_name: each for each in published()}
    if older := machines.get(results.file_name):
        results = older.updated(results)
    rows = [row for row in results.rows if row.key[:2] in suite]
    results.rows = sorted(rows, key=lambda row: (row.scale, suite.index(row.key[:2])))
    filled_pages(in_order([*(machines | {results.file_name: results}).values()]))  # it may raise
    results.save(PUBLISHED / results.file_name)
    for page, text in filled_pages(published()).items():
        page.write_text(text, "utf-8")
    chart.draw(headline_machine(published()), CHART)


def _flaw(results: Results, suite: list[tuple[str, str]]) -> str | None:
    """A GPU's row may lack a peer, as that run has a deadline. The tables mark it."""
    machine = results.machine
    if machine.device == "interpreter":
        return "times in Triton's interpreter say nothing about a GPU"
    if machine.device == "cuda" and machine.tests != "passed":
        return f"the GPU tests have not passed: {machine.tests or 'they did not run'}"
    for row in results.rows:
        if row.key[:2] not in suite:
            return f"{row.section}: {row.name} has no place in the docs"
        if row.absent and machine.device == "cpu":
            return f"{row.section}: {row.name} lacks {', '.join(row.absent)}"
    return None


def filled_pages(machines: list[Results]) -> dict[Path, str]:
    def fill(place: re.Match[str]) -> str:
        opening, name, end = place.groups()
        text = _SUMMARIES[name](machines) if name in _SUMMARIES else section_table(machines, name)
        return f"{opening}{text}\n{end}"

    pages = {
        page: page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    }
    return {
        page: PLACEHOLDER.sub(fill, text)
        for page, text in pages.items()
        if PLACEHOLDER.search(text)
    }
