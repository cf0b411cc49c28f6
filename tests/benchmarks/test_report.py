import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import selection
from benchmarks.__main__ import main
from benchmarks.report import chart, pages
from benchmarks.report.comparison import comparison
from benchmarks.report.headline import HEADLINE, headline_rows
from benchmarks.report.markdown import number, table
from benchmarks.report.results import ENGINE, PUBLISHED, Record, Results, Timing
from benchmarks.report.tables import section_table

MACHINE = {"processor": "A", "instruction set": "avx2", "threads": 2, "versions": {}}


def timing(ms, width=0.1):
    return Timing(ms, ms * (1 - width), ms * (1 + width), 9, 1.5, {})


def results(**times):
    rows = [Record("rollout", name, {ENGINE: timing(ms)}) for name, ms in times.items()]
    return Results(MACHINE, rows)


def test_the_docs_show_the_published_results():
    filled = dict(pages.filled_pages(Results.load(PUBLISHED)))
    assert pages.ROOT / "README.md" in filled
    for page, text in filled.items():
        assert page.read_text() == text, f"{page.name} is stale: run make bench-publish"


def test_the_chart_shows_the_published_results():
    published = Results.load(PUBLISHED)
    assert len(headline_rows(published)) == len(HEADLINE)
    ratios = [ratio for side in chart.bars(published).values() for ratio in side.values()]
    assert re.findall(r">([\d.]+x)</text>", pages.CHART.read_text()) == [*map(chart.label, ratios)]


def test_every_row_is_published_and_shown():
    published = Results.load(PUBLISHED).rows
    wanted = {(row.section, row.name) for row in selection.every_row()}
    assert {row.key for row in published} == wanted
    assert {row.section for row in published} <= pages.sections_shown()
    assert not any(row.absent for row in published)


def test_a_row_gives_its_ratio_to_the_fastest_peer_and_its_share_of_the_roofline():
    timings = {ENGINE: timing(2), "torch": timing(50), "JAX": timing(5)}
    row = Record("rollout", "a|b", timings, floor_ms=0.5, limit="FMA")
    assert section_table(Results(MACHINE, [row]), "rollout").splitlines()[-1] == (
        r"| a\|b | 2.00 (1.80 to 2.20) | 50.0 | JAX 5.00 (4.50 to 5.50) | 1.5 | 2.50 "
        "| 25% FMA |"
    )


def test_a_loss_is_shown_in_bold():
    row = Record("rollout", "a", {ENGINE: timing(2), "torch": timing(1)})
    assert section_table(Results(MACHINE, [row]), "rollout").endswith("| **0.50** |")


def test_a_table_leaves_out_an_empty_column():
    assert table([{"a": "1", "b": ""}]) == "| a |\n|---|\n| 1 |"


@given(st.floats(1e-6, 1e9))
def test_a_number_keeps_three_digits(value):
    assert float(number(value).replace(",", "")) == pytest.approx(value, rel=5.1e-3)


@settings(max_examples=20)
@given(st.dictionaries(st.text(), st.integers(1, 999), max_size=4))
def test_a_results_file_comes_back_whole(tmp_path, times):
    saved = Results(MACHINE, [Record("s", n, {ENGINE: timing(t, 0)}) for n, t in times.items()])
    saved.save(tmp_path / "results.json")
    assert Results.load(tmp_path / "results.json") == saved


@pytest.mark.parametrize("contents", [b"", b"[]", b'{"format": 2}', b'{"format": 1}', b"\xff\x00"])
def test_another_file_is_refused_by_name(tmp_path, contents):
    (tmp_path / "other.json").write_bytes(contents)
    with pytest.raises(SystemExit, match=r"other\.json is not a results file"):
        main(["show", str(tmp_path / "other.json")])


def test_new_rows_replace_old_ones_from_the_same_machine_alone():
    old, new = results(a=1, b=2), results(b=3)
    assert old.updated(new) == results(a=1, b=3)
    elsewhere = MACHINE | {"processor": "B"}
    with pytest.raises(ValueError, match="processor A and B"):
        old.updated(replace(new, machine=elsewhere))
    assert new.updated(replace(old, machine=elsewhere)).machine == elsewhere


def test_a_whole_section_may_come_from_another_machine(tmp_path, monkeypatch):
    elsewhere = MACHINE | {"processor": "B"}
    graphs = Results(elsewhere, [Record("graphs", name, {ENGINE: timing(1, 0)}) for name in "xy"])
    results(a=1).updated(graphs).save(tmp_path / "results.json")
    both = Results.load(tmp_path / "results.json")
    page = "".join(f"<!-- results: {name} -->\n<!-- end -->\n" for name in ("rollout", "graphs"))
    monkeypatch.setattr(pages, "_pages", lambda: {"page": page})
    filled = dict(pages.filled_pages(both))["page"]
    assert re.findall(r"Measured on (\w), avx2, 2 threads", filled) == ["A", "B"]
    with pytest.raises(ValueError, match="processor B and A"):
        both.updated(Results(MACHINE, graphs.rows[:1]))
    assert both.updated(replace(graphs, machine=MACHINE)).elsewhere == {}


def test_a_change_counts_only_beyond_the_spread_of_all_runs():
    old = [results(a=10, b=10, c=10, d=10, gone=1), results(d=5)]
    lines = comparison(old, [results(a=5, b=9, c=20, d=5)]).splitlines()[2:]
    assert [line.split(" | ")[-2:] for line in lines] == [
        ["2.00", "faster |"],
        ["1.11", "within the spread |"],
        ["0.50", "slower |"],
        ["1.50", "within the spread |"],
    ]


def test_a_comparison_refuses_two_machines():
    with pytest.raises(ValueError, match="threads 2 and 8"):
        comparison([results(a=1)], [replace(results(a=1), machine=MACHINE | {"threads": 8})])


@pytest.mark.parametrize(
    ("change", "message"),
    [({"absent": ["JAX"]}, "lacks JAX"), ({"section": "mine"}, "has no place in the docs")],
)
def test_a_partial_or_private_row_is_not_published(tmp_path, change, message):
    Results(MACHINE, [replace(results(a=1).rows[0], **change)]).save(tmp_path / "new.json")
    with pytest.raises(SystemExit, match=message):
        main(["publish", str(tmp_path / "new.json")])


def test_a_comparison_names_what_it_cannot_find():
    with pytest.raises(SystemExit, match="'no such' is neither a results file nor a commit"):
        main(["compare", "no such"])
