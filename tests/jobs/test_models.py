"""Saved models, whose per-series weights are always joined by id."""

import pandas as pd
import pytest
import torch

import tsengine as te
from tests.jobs.inputs import H, assert_same_bits, forecasts, history, network, run, statuses, write
from tsengine.forecast import fitting

pytestmark = pytest.mark.filterwarnings("ignore:.*too few past errors")

RECIPE = {"model": "rnn", "per_series": True, "steps": 5}


def test_a_saved_forecaster_forecasts_as_it_does_in_memory(frame, tmp_path, out):
    known = frame[frame["unique_id"] != "s2"]
    forecaster = te.Forecaster(H, **RECIPE, members=2).fit(known)
    forecaster.save(tmp_path / "model")
    source = write(frame.rename(columns={"y": "kg"}), tmp_path / "input", shuffle=True)
    result = run(source, out, tmp_path / "model", h=None, level=80, shard_rows=300)
    assert_same_bits(forecasts(result), forecaster.predict(frame, level=80))
    assert statuses(result)["s2"] == "unseen"


@pytest.mark.parametrize("per_series", [False, True])
@pytest.mark.parametrize("model", ["dlinear", "tcn", "nbeats"])
def test_a_shard_of_one_series_gets_the_bits_of_the_whole_table(tmp_path, out, model, per_series):
    frame, recipe = history(3, ragged=False), {"model": model, "per_series": per_series, "steps": 5}
    result = run(write(frame, tmp_path / "input"), out, **recipe, level=80, shard_rows=40)
    forecaster = te.Forecaster(H, **recipe).fit(frame)
    assert result.shards == 3
    assert_same_bits(forecasts(result), forecaster.predict(level=80))
    assert_same_bits(forecaster.predict(frame[:40]), forecaster.predict()[:H])


def foldable(models):
    layers = [te.layers.Flatten(), te.layers.Dense(16), te.layers.Dense(1), te.layers.Skip()]
    return te.Network(7, layers).repeat(models)[:]


def test_a_stacked_model_that_is_alone_in_its_shard_is_not_folded(tmp_path, out):
    frame, stacked = history(3, ragged=False), foldable(3)
    options = {"model_ids": ["s0", "s1", "s2"], "allow_negative": True, "shard_rows": 40}
    result = run(write(frame, tmp_path / "input"), out, stacked, **options)
    values = torch.tensor(frame["y"].to_numpy()).float().view(3, -1)
    expected = te.rollout(stacked, values, H).flatten().tolist()
    assert forecasts(result)["forecast"].tolist() == expected


def test_one_model_of_a_stack_gives_the_same_bits_in_memory_and_in_a_job(frame, source, out):
    picked = foldable(3)[1]
    expected = te.Forecaster(H, model=picked, trained_until="never").fit(frame).predict(level=80)
    assert_same_bits(forecasts(run(source, out, picked, level=80, trained_until="never")), expected)


def test_a_network_reads_its_future_steps_in_a_job(tmp_path, out):
    whole = history(3, ragged=False).assign(price=lambda rows: rows["y"].round())
    past, future = whole.groupby("unique_id").head(-H), whole.groupby("unique_id").tail(H)
    future = future.drop(columns="y")
    layers = [te.layers.Flatten(inputs="future"), te.layers.Dense(2), te.layers.Skip()]
    options = {"model": te.Network(7, layers, roles=["target", "future"], future_steps=2)}
    options |= {"inputs": "price", "steps": 5}
    source, ahead = write(past, tmp_path / "input"), write(future, tmp_path / "future")
    result = run(source, out, future=ahead, shard_rows=40, **options)
    expected = te.Forecaster(H, **options).fit(past).predict(future=future)
    assert_same_bits(forecasts(result), expected)


def test_the_next_job_fits_only_new_series(tmp_path, monkeypatch):
    frame = history(9, ragged=False)

    def night(name, left_out, **options):
        rows = frame[~frame["unique_id"].isin(left_out)]
        if name == "second":
            rows = rows.assign(y=rows["y"].mask(rows["unique_id"] == "s3", float("inf")))
        source = write(rows, tmp_path / f"{name}-input", shuffle=name == "second")
        return run(source, tmp_path / name, save_models=True, shard_rows=130, **options)

    first = night("first", ["s7", "s8"], **RECIPE)
    trained, train = [], fitting.train_members

    def watched(members, data, *rest):
        trained.extend(data.history.panel.labels[data.series])
        return train(members, data, *rest)

    monkeypatch.setattr(fitting, "train_members", watched)
    second = night("second", ["s0", "s8"], model=first.path)
    assert trained == ["s7"]
    third = night("third", [], model=second.path)  # s0 was absent, and s3 bad
    assert trained == ["s7", "s8"]
    latest = forecasts(third)
    assert_same_bits(latest[latest["unique_id"] < "s7"], forecasts(first))
    assert set(statuses(third).values()) == {"ok"}


@pytest.mark.parametrize("as_file", [False, True])
def test_a_stack_of_models_is_joined_by_its_ids(tmp_path, out, as_file):
    frame, ids = history(5, 20, ragged=False), ["s3", "gone", "s0", "s4", "s1"]
    stacked = te.stack([network(seed) for seed in range(5)])
    stacked.save(tmp_path / "stack")
    pd.DataFrame({"unique_id": ids}).to_csv(tmp_path / "ids.csv", index=False)
    source = write(frame, tmp_path / "input", shuffle=True)
    model_ids = tmp_path / "ids.csv" if as_file else ids
    result = run(
        source, out, tmp_path / "stack", model_ids=model_ids, allow_negative=True, shard_rows=40
    )
    actual = forecasts(result).groupby("unique_id")["forecast"]
    for name in ("s0", "s1", "s3", "s4"):
        values = torch.tensor(frame["y"][frame["unique_id"] == name].to_numpy()).float()
        expected = te.rollout(stacked[ids.index(name)], values[None], H)
        assert actual.get_group(name).tolist() == expected[0].tolist()
    assert statuses(result)["s2"] == "unseen"


@pytest.mark.parametrize(
    ("model_ids", "message"),
    [(None, "no ids to join series by"), (["a"], "1 ids, for 2 models"), (["a", "a"], "once")],
)
def test_a_stack_of_models_is_never_joined_by_row(source, out, model_ids, message):
    with pytest.raises(ValueError, match=message):
        run(source, out, te.stack([network(0), network(1)]), model_ids=model_ids)


def test_a_key_of_two_columns_must_keep_its_order(tmp_path, out):
    frame = history(4, ragged=False)
    number = frame.pop("unique_id").str[1].astype(int)
    frame = frame.assign(shop=number // 2, item=number % 2)
    forecaster = te.Forecaster(H, id_col=["shop", "item"], **RECIPE).fit(frame)
    source = write(frame, tmp_path / "input", shuffle=True)
    with pytest.raises(ValueError, match="in that order"):
        run(source, out, forecaster, id_col=["item", "shop"])
    assert_same_bits(forecasts(run(source, out, forecaster)), forecaster.predict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"h": 9}, "fitted for h=4"),
        ({"n_windows": 1}, "seen past"),
        ({"steps": 9}, "steps= cannot"),
    ],
)
def test_options_that_a_fitted_model_refuses(frame, source, out, options, message):
    with pytest.raises(ValueError, match=message):
        run(source, out, te.Forecaster(H, model="naive").fit(frame), **options)


def test_models_that_were_not_saved_are_not_silently_fitted_again(source, out, tmp_path):
    run(source, out, **RECIPE)
    with pytest.raises(ValueError, match="save_models=True"):
        run(source, tmp_path / "next", out)
