"""Rows in any order come together by series, in place or through spill files."""

import json
import os
import struct

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tsengine as te
from tests.jobs.inputs import (
    H,
    assert_same_bits,
    forecasts,
    history,
    network,
    run,
    write,
    write_by_date,
)
from tests.jobs.test_folder import interrupt
from tsengine.data import to_panel
from tsengine.jobs.input import grouping, partitioning, shard_index
from tsengine.jobs.input.id_hash import buckets_of
from tsengine.jobs.input.spill import stable_order
from tsengine.jobs.run import memory


def in_memory(frame, **options):
    return te.Forecaster(H, model=network(), **options).fit(frame).predict()


def stages(source, out, **options):
    seen = []
    result = run(source, out, progress=seen.append, **options)
    return result, {one.stage for one in seen}


def test_grouped_input_is_read_in_place_whatever_the_order_of_its_ids(source, out, expected):
    result, seen = stages(source, out, shard_rows=200)
    assert "Partitioning" not in seen
    assert_same_bits(forecasts(result), expected)


def test_one_stray_row_outside_the_sample_is_found(tmp_path, out, monkeypatch):
    monkeypatch.setattr(shard_index, "SAMPLE_SERIES", 5)
    monkeypatch.setattr(shard_index, "_PROBED_ROWS", 40)
    frame = history(12, 20, ragged=False)
    panel = to_panel(frame)
    unsampled = panel.labels[np.argsort(panel.seeds)[-2:]]
    stray = frame.index[frame["unique_id"] == min(unsampled, key=lambda s: int(s[1:]))][-1:]
    source = write(pd.concat([frame.drop(stray), frame.loc[stray]]), tmp_path / "input", group=15)
    result, seen = stages(source, out, shard_rows=15)
    assert "Partitioning" in seen
    assert_same_bits(forecasts(result), in_memory(frame))


def test_a_huge_row_group_is_copied_once(source, out, expected, monkeypatch):
    monkeypatch.setattr(grouping, "_LARGEST_GROUP", 50)
    result, seen = stages(source, out, shard_rows=400)
    assert "Copying" in seen
    assert_same_bits(forecasts(result), expected)


def test_ids_that_all_share_a_bucket_still_make_small_shards(by_date, out, expected, monkeypatch):
    monkeypatch.setattr("tsengine.jobs.input.id_hash._MULTIPLIER", np.uint64(0))
    result = run(by_date, out, shard_rows=200)
    assert result.shards > 3
    assert_same_bits(forecasts(result), expected)


@pytest.mark.parametrize("shard_rows", [12, 110])
def test_two_passes_keep_the_order_of_rows_and_resume(
    frame, tmp_path, out, shard_rows, monkeypatch
):
    def stop(progress):
        if progress.stage == "Repartitioning" and progress.done:
            raise KeyboardInterrupt

    monkeypatch.setattr(partitioning, "_ONE_PASS_BUCKETS", 3)
    rows = pd.concat([frame, frame[::7].assign(y=9.0)]).sample(frac=1, random_state=0)
    source = write(rows, tmp_path / "input")
    with pytest.raises(KeyboardInterrupt):
        run(source, out, duplicates="last", shard_rows=shard_rows, progress=stop)
    assert_same_bits(
        forecasts(run(source, out, duplicates="last")), in_memory(rows, duplicates="last")
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["input", "out"]


@pytest.mark.parametrize("rule", ["sum", "mean"])
def test_merged_rows_keep_their_bits_beside_series_with_empty_cells(frame, tmp_path, out, rule):
    rows = pd.concat([frame.assign(y=frame["y"] * share) for share in (1, 0.3, 0.07)])
    source = write(rows, tmp_path / "input", shuffle=True)
    expected = te.Forecaster(H, model="naive", duplicates=rule).fit(rows).predict()
    result = run(source, out, "naive", duplicates=rule, shard_rows=100)
    assert_same_bits(forecasts(result), expected)


KEYS = {
    "uneven text": {"id": ["", "a", "ä" * 200, "ä" * 199 + "b", "12345678", "123456789"]},
    "integers": {"id": pa.array([0, 1, 2, 2**40, 2**63 + 1, 2**64 - 1], pa.uint64())},
    "floats": {"id": [0.5, 1.0, 2.0, -3.0, 0.0, 1e30]},
    "dates": {"id": np.datetime64("2020-01-01") + np.arange(6)},
    "three parts": {"a": list("xxxyyy"), "b": [1, 2, 2] * 2, "c": [True, True, False] * 2},
}


@pytest.mark.parametrize("kind", KEYS)
def test_keys_of_every_type_are_partitioned(tmp_path, out, kind):
    rows, keys = history(6, 12, ragged=False), pa.table(KEYS[kind])
    table = keys.take(np.arange(72) // 12).append_column("ds", [rows["ds"]])
    table = table.append_column("y", [rows["y"]])
    source = write(table, tmp_path / "input", shuffle=True)
    result = run(source, out, id_col=keys.column_names, shard_rows=15)
    actual = pq.read_table(result.path).sort_by(
        [(name, "ascending") for name in table.schema.names[:-1]]
    )
    assert actual.to_pydict() == in_memory(table, id_col=keys.column_names).to_pydict()


def test_zero_and_missing_ids_are_each_one_series_whatever_their_bits(tmp_path, out):
    ids = pa.array([0.0, np.nan, -0.0, None, 1.0] * 8)
    table = pa.table({"unique_id": ids, "ds": np.arange(40) // 5 * 2 + np.arange(40) % 5 // 2 % 2})
    source = write(table.append_column("y", [np.arange(40.0)]), tmp_path / "input")
    assert run(source, out, "naive", shard_rows=5).statuses == {"ok": 2, "invalid": 1}


@given(st.lists(st.none() | st.text(max_size=20), min_size=1), st.integers(1, 2**16))
def test_an_id_s_bucket_does_not_depend_on_its_neighbours(ids, count):
    column = pa.array(ids, pa.string())
    alone = [buckets_of(pa.table({"id": column[n : n + 1]}), count)[0] for n in range(len(ids))]
    assert buckets_of(pa.table({"id": column}), count).tolist() == alone
    assert max(alone) < count


@pytest.mark.parametrize("pattern", ["{}", "sku-{:07}", "{:05}" + "x" * 50, None])
def test_similar_ids_spread_evenly(pattern):
    ids = [pattern.format(n) if pattern else n * 1024 for n in range(40_000)]
    counts = np.bincount(buckets_of(pa.table({"id": ids}), 40), minlength=40)
    assert 850 < counts.min() <= counts.max() < 1150


@pytest.mark.parametrize("count", [7, 2**31])
def test_the_order_is_stable_in_32_and_64_bits(count):
    codes = np.random.default_rng(0).choice([0, 3, count - 1], 1000)
    assert (stable_order(codes, count) == np.argsort(codes, kind="stable")).all()


def test_a_damaged_spill_file_is_named(by_date, out):
    interrupt(by_date, out)
    os.truncate(spill := out.with_name("out.partial") / "_scratch/spill-000001.arrows", 500)
    with pytest.raises(te.InputError, match=f"{spill.name}: it is damaged"):
        run(by_date, out)


@pytest.mark.parametrize("kind", ["spill", "rows"])
def test_a_flipped_bit_in_a_checkpoint_is_noticed(frame, by_date, out, kind):
    source = by_date if kind == "spill" else out.with_name("in.csv")
    frame.to_csv(out.with_name("in.csv"), index=False)
    interrupt(source, out)
    path = min(out.with_name("out.partial").glob(f"_scratch/{kind}-*"))
    contents = bytearray(path.read_bytes())
    if kind == "spill":  # near the end of the last stream
        contents[struct.unpack("<qqI", contents[-20:])[1] - 24] ^= 1
    else:
        contents[pq.read_metadata(path).row_group(0).column(2).data_page_offset - 2] ^= 1
    path.write_bytes(contents)
    with pytest.raises(te.InputError, match=f"{path.name}: it is damaged.*checksum"):
        run(source, out)


def test_spill_files_without_checksums_resume(by_date, out, expected):
    interrupt(by_date, out)
    layout = json.loads((out.with_name("out.partial") / "_scratch/partitioning.json").read_text())
    for path in out.with_name("out.partial").glob("_scratch/spill-*"):
        contents, end = path.read_bytes(), -2 * 20 * layout["fan_out"]
        offsets = [0, *(stop for _, stop, _ in struct.iter_unpack("<qqI", contents[end:]))]
        path.write_bytes(contents[:end] + np.array(offsets, "<i8").tobytes())
    assert_same_bits(forecasts(run(by_date, out)), expected)


def test_days_that_only_begin_with_the_same_ids_are_not_taken_for_each_other(tmp_path, out):
    frame = history(6, 12, ragged=False)
    swapped = (frame["ds"].dt.day % 3 == 0) & frame["unique_id"].isin(["s4", "s5"])
    days = pd.concat([frame[~swapped], frame[swapped][::-1]])
    result = run(write_by_date(days, tmp_path / "days"), out, shard_rows=20)
    assert_same_bits(forecasts(result), in_memory(frame))


def test_shards_too_large_for_the_memory_are_refused_before_any_pass(source, out, monkeypatch):
    monkeypatch.setattr(memory, "_ROW_OVERHEAD", 10**12)
    seen = []
    with pytest.raises(MemoryError, match=r"a shard of 500 rows needs memory=.* lower shard_rows="):
        run(source, out, shard_rows=500, progress=seen.append)
    assert not seen
    assert list(out.parent.iterdir()) == [source]


def test_a_limit_above_what_the_cgroup_allows_is_lowered_to_that(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 900 * memory.MB)
    budget = memory.MemoryBudget.of("500GB")
    assert budget.available < 900 * memory.MB
    with pytest.raises(MemoryError, match="free or allocate that"):
        budget.require_shard(10**7, memory.Footprint(30))
