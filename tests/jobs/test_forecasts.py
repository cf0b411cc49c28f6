"""A job gives the bits that a forecaster gives in memory, however its input is partitioned."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tsengine as te
from tests.jobs.inputs import H, assert_same_bits, forecasts, history, network, run, statuses, write
from tsengine.backends.cpu import CpuBackend
from tsengine.data import to_panel
from tsengine.forecast.intervals import distribution
from tsengine.jobs import Gaps
from tsengine.jobs.input import shard_index
from tsengine.jobs.run import shard

pytestmark = pytest.mark.filterwarnings("ignore:.*too few past errors")

RECIPES = [
    {"model": "seasonal_naive"},
    {
        "model": "rnn",
        "steps": 5,
        "calendar": True,
        "holidays": "US",
        "events": {"sale": "2024-01-20"},
    },
    {"model": "auto", "steps": 3},
    {"model": "rnn", "steps": 5, "per_series": True, "members": 2},
    {"model": "auto", "steps": 3, "per_series": True},
]


@settings(max_examples=7, phases=[Phase.generate])  # shrinking would run hundreds of jobs
@given(
    seed=st.integers(0, 100),
    shard_rows=st.integers(60, 600),
    files=st.integers(1, 4),
    group=st.integers(20, 500),
    shuffle=st.booleans(),
    gaps=st.sampled_from(["missing", "zero"]),
    freq=st.sampled_from(["D", "h", "B", "ME", "W-FRI"]),
)
def test_any_partition_gives_the_bits_of_a_forecaster(
    tmp_path_factory, seed, shard_rows, files, group, shuffle, gaps, freq
):
    frame, folder = history(12, 30, seed, freq), tmp_path_factory.mktemp("job")
    source = write(frame, folder / "input", files, group, shuffle)
    result = run(source, folder / "out", shard_rows=shard_rows, gaps=gaps)
    forecaster = te.Forecaster(H, model=network(), gaps=gaps).fit(frame)
    assert_same_bits(forecasts(result), forecaster.predict())
    assert statuses(result) == forecaster.report().set_index("unique_id")["status"].to_dict()


def test_a_shard_may_be_smaller_than_a_series(tmp_path, out):
    frame = history(3, 12, ragged=False)
    result = run(write(frame, tmp_path / "input"), out, shard_rows=1)
    assert result.shards == 3
    assert_same_bits(forecasts(result), te.Forecaster(H, model=network()).fit(frame).predict())


@pytest.mark.parametrize("recipe", RECIPES, ids=str)
def test_recipes_with_intervals(frame, source, out, recipe, monkeypatch):
    monkeypatch.setattr(shard, "CHUNK_BYTES", 30_000)
    result = run(source, out, level=[80, 95], shard_rows=400, seed=3, **recipe)
    expected = te.Forecaster(H, seed=3, **recipe).fit(frame).predict(level=[80, 95])
    assert result.shards > 2
    assert_same_bits(forecasts(result), expected)


@pytest.mark.parametrize(
    "recipe", [{"model": network(), "trained_until": "2024-01-25"}, *RECIPES[1::2]], ids=range(3)
)
def test_backtests(frame, source, out, recipe):
    options = {"n_windows": 3, "step_size": 2, "level": 80}
    result = run(source, out, shard_rows=400, **options, **recipe)
    assert_same_bits(
        forecasts(result), te.Forecaster(H, **recipe).cross_validation(frame, **options)
    )


@pytest.mark.parametrize("recipe", RECIPES[1::2], ids=str)
def test_a_backtest_sees_nothing_past_a_cutoff_outside_the_sample(tmp_path, recipe, monkeypatch):
    monkeypatch.setattr(shard_index, "SAMPLE_SERIES", 4)
    frame = history(12, ragged=False)
    panel, cutoff = to_panel(frame), pd.Timestamp("2024-01-21")
    early = panel.labels[panel.seeds.argmax()]
    frame = frame[(frame["unique_id"] != early) | (frame["ds"] <= cutoff + pd.Timedelta(days=H))]
    changed = frame.assign(y=frame["y"].where(frame["ds"] <= cutoff, -50 * frame["y"]))
    results = [
        forecasts(
            run(
                write(f, tmp_path / name), tmp_path / f"{name}-out", n_windows=1, level=80, **recipe
            )
        )
        for name, f in {"plain": frame, "changed": changed}.items()
    ]
    assert_same_bits(*(one[one["cutoff"] == cutoff].drop(columns="y") for one in results))
    assert not results[0]["forecast"].equals(results[1]["forecast"])


def test_the_sample_does_not_depend_on_order_or_shard_size(frame, source, tmp_path, monkeypatch):
    monkeypatch.setattr(shard_index, "SAMPLE_SERIES", 8)
    shuffled = write(frame, tmp_path / "shuffled", shuffle=True)
    options = {"model": "mlp", "steps": 5, "level": 90}
    first = run(source, tmp_path / "a", shard_rows=200, **options)
    assert_same_bits(forecasts(first), forecasts(run(shuffled, tmp_path / "b", **options)))


def test_quantiles_are_those_of_the_simulated_paths(frame, source, out, monkeypatch):
    monkeypatch.setattr(distribution, "_PATH_VALUES_PER_BATCH", 1000)
    options = {"quantiles": [0.9, 0.025], "paths": 50, "seed": 2, "trained_until": "never"}
    result = run(source, out, shard_rows=400, **options)
    forecaster = te.Forecaster(H, model=network(), seed=2, trained_until="never").fit(frame)
    paths = forecaster.simulate(paths=50, seed=2)["forecast"].to_numpy().reshape(-1, 50, H)
    low, high = np.quantile(paths, [0.025, 0.9], axis=1).reshape(2, -1)
    expected = forecaster.predict().assign(**{"forecast-q-2.5": low, "forecast-q-90": high})
    actual = forecasts(result)
    assert_same_bits(actual, forecasts(run(source, out.with_name("whole"), **options)))
    actual = actual.sort_values(["unique_id", "ds"], ignore_index=True)
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-12, atol=1e-14)


def test_a_fitted_model_gives_quantiles_over_a_shorter_horizon(frame, source, out):
    forecaster = te.Forecaster(H, model="theta").fit(frame)
    options = {"h": 2, "quantiles": [0.1, 0.75]}
    result = run(source, out, forecaster, shard_rows=400, **options)
    assert_same_bits(forecasts(result), forecaster.predict(**options))


def test_a_history_inside_the_fit(frame, source, tmp_path):
    forecaster = te.Forecaster(H, model="theta").fit(frame)
    with pytest.raises(te.InputError, match="inside the model's training"):
        run(source, tmp_path / "a", forecaster, as_of="2024-02-01")
    with pytest.warns(UserWarning, match="end earlier here than in the fit"):
        run(write(frame[frame["ds"] < "2024-02-01"], tmp_path / "cut"), tmp_path / "b", forecaster)


def test_noise_is_fed_back_in_the_kernel_with_a_seed_for_each_id(tmp_path, out):
    frame = history(10, 20, ragged=False)
    options = {"quantiles": [0.1], "paths": 64, "noise": 3.0}
    result = run(write(frame, tmp_path / "input"), out, shard_rows=70, **options)
    panel = to_panel(frame)
    values = torch.from_numpy(panel.values).view(10, 20).float()
    floors = torch.where((values < 0).any(dim=1), -torch.inf, 0)
    seeds = torch.from_numpy(panel.seeds * 31)
    with torch.no_grad():
        expected = te.rollout(
            network(), values[:, -7:], H, seed=seeds, bounds=(floors, None), **options
        )
    actual = forecasts(result).sort_values(["unique_id", "ds"])["forecast-q-10"]
    assert (actual.to_numpy() == expected.flatten().numpy()).all()
    assert (expected == 0).any()
    assert (expected < 0).any()


def test_a_network_that_overflows_gets_the_baseline(tmp_path, out):
    frame = history(3, 20, ragged=False)
    frame.loc[frame["unique_id"] == "s1", "y"] *= 1e39
    result = run(write(frame, tmp_path / "input"), out)
    assert statuses(result) == {"s0": "ok", "s1": "guarded", "s2": "floored"}
    assert_same_bits(forecasts(result), te.Forecaster(H, model=network()).fit(frame).predict())


def test_a_forced_backend_applies_to_every_worker(source, out, monkeypatch):
    monkeypatch.delattr(CpuBackend, "rollout")
    with te.backend("reference"):
        assert run(source, out, shard_rows=600).series == 30


@pytest.mark.parametrize("own", [False, True])
def test_known_inputs_are_joined_by_id_and_time(tmp_path, out, own):
    whole = history(8, 30, ragged=False)
    whole = whole.assign(price=np.arange(len(whole)) % 7 / 7, shop=whole["unique_id"].str[-1] < "4")
    ahead = whole["ds"] > "2024-01-26"
    frame, future = whole[~ahead], whole[ahead].drop(columns="y")
    options = {"model": "mlp", "steps": 5, "static": "shop", "inputs": "price"}
    if own:
        options = {"model": network(roles=["target", "future"]), "inputs": "price"}
    expected = te.Forecaster(H, **options).fit(frame).predict(future=future)
    future = future.drop(future.index[0]).assign(price=lambda f: f["price"].mask(f.index == 58))
    source, future = (
        write(f, tmp_path / n, shuffle=True) for n, f in (("in", frame), ("f", future))
    )
    result = run(source, out, future=future, shard_rows=80, **options)
    assert_same_bits(forecasts(result), expected[~expected["unique_id"].isin(["s0", "s1"])])
    reasons = result.report().set_index("unique_id")["reason"]
    assert "in the future inputs, it has no row for 2024-01-27" in reasons["s0"]
    assert "no value of 'price' for 2024-01-29" in reasons["s1"]


@pytest.mark.parametrize("kind", ["timestamp[us]", "date32", "string", "int64"])
@pytest.mark.parametrize("known", [["s1"], ["other"]])
def test_a_shard_without_future_inputs_does_not_stop_the_job(tmp_path, out, kind, known):
    whole = history(3, 30, ragged=False).assign(price=0.5)
    ahead = whole["ds"] > "2024-01-26"
    whole["ds"] = whole["ds"].dt.day if kind == "int64" else whole["ds"].dt.date
    table = pa.table(whole).drop_columns("ds").append_column("ds", pa.array(whole["ds"]).cast(kind))
    future = table.filter(pa.array(ahead & (whole["unique_id"] == "s1")))
    future = future.set_column(0, "unique_id", [known * H])
    source = write(table.filter(pa.array(~ahead)), tmp_path / "in")
    future = write(future, tmp_path / "future")
    model = network(roles=["target", "future"])
    options = {"inputs": "price", "future": future, "shard_rows": 26, "max_invalid": 1}
    report = run(source, out, model, **options).report()
    assert set(report["unique_id"][report["status"] == "ok"]) == {"s1"} & set(known)
    assert report["reason"].str.contains("has no row for").sum() == 3 - ("s1" in known)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"paths": 5}, "apply only to quantiles"),
        ({"quantiles": 90}, "fractions from 0 to 1"),
        ({"step_size": 2}, "pass n_windows="),
        ({"n_windows": 20, "trained_until": "never"}, "lower n_windows="),
        ({"n_windows": 1}, "leak into a backtest"),
        ({"level": 80}, "leak into intervals"),
        ({"n_windows": 1, "trained_until": "2024-02-08"}, "later than every cutoff"),
        ({"as_of": "2024-01-30", "trained_until": "2024-02-01"}, "inside the model's training"),
        ({"model": "naive", "quantiles": 0.5, "noise": 1}, "one trained network"),
        ({"model": "nave"}, "one of auto"),
        ({"h": None}, "how many steps"),
        ({"memory": "100MB"}, r'too little.*at least memory="\d+MB"'),
        ({"memory": "lots"}, "a size such as"),
        ({"address": "tcp://127.0.0.1:1"}, 'apply to executor="dask"'),
        ({"max_invalid": 50}, "a share from 0 to 1"),
        ({"executor": "dask"}, "needs the address="),
        ({"as_of": "2020-01-01"}, "before the first time"),
    ],
)
def test_a_refusal_leaves_nothing_behind(source, out, options, message):
    with pytest.raises(ValueError, match=message):
        run(source, out, **options)
    assert list(out.parent.iterdir()) == [source]


def test_an_uncalibrated_interval_warns(frame, source, out):
    with pytest.warns(UserWarning, match="2 series had too few past errors"):
        result = run(source, out, level=80, trained_until="never")
    columns = ["unique_id", "status", "calibrated_to"]
    report = te.Forecaster(H, model=network(), trained_until="never").fit(frame).report()
    assert_same_bits(result.report()[columns], report[columns])


def test_a_series_too_large_for_the_memory_is_named(source, out):
    with pytest.raises(MemoryError, match=r"series 's\d+' of 40 steps needs .* raise memory="):
        run(source, out, "naive", h=10_000, quantiles=0.5, paths=2**20, memory="100GB")
    assert list(out.parent.iterdir()) == [source]


@pytest.mark.parametrize("gaps", ["missing", "zero"])
def test_gaps_are_counted_as_a_forecaster_counts_them(frame, tmp_path, out, gaps):
    frame, options = pd.concat([frame, frame[:3]]), {"gaps": gaps, "duplicates": "sum"}
    result = run(write(frame, tmp_path / "input"), out, shard_rows=300, **options)
    report = te.Forecaster(H, model=network(), **options).fit(frame).report()
    columns = ["unique_id", "last", "missing", "filled", "merged", "steps"]
    assert_same_bits(result.report()[columns], report[columns])
    early = (report["last"] < "2024-02-09").sum()
    assert result.gaps == Gaps(
        report["filled"].sum(), frame["y"].isna().sum(), 3, early, "2024-02-09"
    )
    assert bool(early) == (gaps == "missing")
