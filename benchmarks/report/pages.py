"""Fills the docs from the results. A page has a placeholder for each table:

<!-- results: SECTION -->
<!-- end -->
"""

import re
from collections.abc import Iterator
from pathlib import Path

from benchmarks.report.headline import headline
from benchmarks.report.results import Results
from benchmarks.report.tables import machines, processor, section_table

ROOT = Path(__file__).parents[2]
CHART = ROOT / "docs" / "speed.svg"
PLACEHOLDER = re.compile(
    r"^(<!-- results: (.+?) -->\n).*?^(<!-- end -->)", re.MULTILINE | re.DOTALL
)
_SUMMARIES = {"headline": headline, "machine": machines}


def filled_pages(results: Results) -> Iterator[tuple[Path, str]]:
    def fill(place: re.Match[str]) -> str:
        opening, name, end = place.groups()
        if name in _SUMMARIES:
            return f"{opening}{_SUMMARIES[name](results)}\n{end}"
        if not results.section(name):
            raise ValueError(
                f"the docs show the section {name!r}, and the results have no such rows"
            )
        caption = f"Measured on {processor(results.machine_of(name))}."
        return f"{opening}{section_table(results, name)}\n\n{caption}\n{end}"

    for page, text in _pages().items():
        if PLACEHOLDER.search(text):
            yield page, PLACEHOLDER.sub(fill, text)


def sections_shown() -> set[str]:
    return {place[2] for text in _pages().values() for place in PLACEHOLDER.finditer(text)}


def _pages() -> dict[Path, str]:
    return {page: page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
