import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import selection
from benchmarks.__main__ import main
from benchmarks.report import chart, pages
from benchmarks.report.comparison import comparison
from benchmarks.report.headline import HEADLINE, headline_machine
from benchmarks.report.markdown import number, table
from benchmarks.report.results import ENGINE, Machine, Record, Results, Timing, published
from benchmarks.report.tables import section_table

MACHINE = Machine("A", "cpu", "Processor A", {"torch": "1"}, 100, 10)
GPU = Machine("G", "cuda", "Card G", {}, tests="passed")


def timing(ms, width=0.1):
    return Timing(ms, ms * (1 - width), ms * (1 + width), 9, 1.5, {})


def results(machine=MACHINE, **times):
    rows = [Record("rollout", name, {ENGINE: timing(ms)}) for name, ms in times.items()]
    return Results(machine, rows)


def test_the_docs_show_the_published_results():
    filled = pages.filled_pages(published())
    assert pages.ROOT / "README.md" in filled
    for page, text in filled.items():
        assert page.read_text() == text, f"{page.name} is stale: run make bench-publish"


def test_the_chart_shows_the_published_results():
    bars = chart.bars(headline_machine(published()))
    ratios = [ratio for side in bars.values() for ratio in side.values()]
    assert re.findall(r">([\d.]+x)</text>", pages.CHART.read_text()) == [*map(chart.label, ratios)]


def test_the_published_rows_are_the_suites_and_every_section_is_shown():
    suite = {(row.section, row.name) for row in selection.every_row()}
    assert {row.key[:2] for results in published() for row in results.rows} | {*HEADLINE} <= suite
    assert {row.key[:2] for row in published()[0].rows} == suite
    texts = pages.filled_pages(published()).values()
    shown = {place[2] for text in texts for place in pages.PLACEHOLDER.finditer(text)}
    assert {section for section, _ in suite} <= shown


def test_one_machine_gives_the_times_and_each_its_speed_up_over_the_fastest_peer():
    def row(version, peers, **more):
        timings = {ENGINE: timing(2)} | {peer: timing(ms) for peer, ms in peers.items()}
        return Record("rollout", "a|b", timings, version=version, **more)

    ours = [row("2", {"torch": 50, "JAX": 5}, floor_ms=0.5, limit="FMA")]
    theirs = [
        row("1", {"torch": 1}),
        row(
            "1",
            {"torch": 8, "torch with TF32": 4, "tsengine in a graph": 1},
            scale=100,
            absent=["JAX"],
        ),
    ]
    lines = section_table([Results(MACHINE, ours), Results(GPU, theirs)], "rollout").splitlines()
    assert lines[0].endswith("| Speed-up | On G | On G, 100 x |")
    assert lines[2] == (
        r"| a\|b | 2.00 (1.80 to 2.20) | 25% FMA | 50.0 | JAX 5.00 | 2.50 | **0.50** | 4.00† |"
    )
    assert lines[-1] == "Measured on Processor A, with tsengine 2. G ran 1."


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


def test_new_rows_replace_old_ones_from_the_same_machine_whatever_its_peaks():
    old, noisy = results(a=1, b=2), replace(MACHINE, gflops=90)
    assert old.updated(results(noisy, b=3)) == results(noisy, a=1, b=3)
    with pytest.raises(ValueError, match="hardware 'Processor A' and 'B'"):
        old.updated(results(replace(MACHINE, hardware="B"), a=3, b=3))
    upgraded = replace(MACHINE, versions={"torch": "2"})
    assert old.updated(results(upgraded, a=3, b=3)).machine == upgraded
    with pytest.raises(ValueError, match="versions"):
        old.updated(results(upgraded, b=3))


def test_publishing_keeps_a_file_for_each_machine_in_the_suites_order(tmp_path, monkeypatch):
    page = tmp_path / "README.md"
    page.write_text("<!-- results: rollout -->\n<!-- end -->\n")
    for name in ("pages.ROOT", "pages.PUBLISHED", "results.PUBLISHED"):
        monkeypatch.setattr(f"benchmarks.report.{name}", tmp_path)
    monkeypatch.setattr(chart, "draw", lambda results, path: None)
    pages.publish(results(b=2, gone=1), [("rollout", "b"), ("rollout", "gone")])
    for newer in (results(GPU, b=5), results(a=1)):
        pages.publish(newer, [("rollout", "a"), ("rollout", "b")])
    assert [row.name for row in Results.load(tmp_path / "a.json").rows] == ["a", "b"]
    assert Results.load(tmp_path / "g.json").machine == GPU
    assert re.findall(r"\| (\w) \| (\d)", page.read_text()) == [("a", "1"), ("b", "2")]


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
    with pytest.raises(ValueError, match="'Processor A' and 'Card G'"):
        comparison([results(a=1)], [results(GPU, a=1)])


@pytest.mark.parametrize(
    ("machine", "change", "message"),
    [
        (MACHINE, {"absent": ["JAX"]}, "lacks JAX"),
        (MACHINE, {"section": "mine"}, "has no place in the docs"),
        (replace(GPU, tests=None), {}, "GPU tests have not passed: they did not run"),
    ],
)
def test_a_partial_private_or_untested_row_is_not_published(machine, change, message):
    flawed = Results(machine, [replace(results(a=1).rows[0], **change)])
    with pytest.raises(ValueError, match=message):
        pages.publish(flawed, [("rollout", "a")])


def test_a_comparison_names_what_it_cannot_find():
    with pytest.raises(SystemExit, match="'no such' is neither a results file nor a commit"):
        main(["compare", "no such"])
