"""Generated tables, and forecasters that fit them quickly."""

import json
from functools import reduce
from operator import getitem

import numpy as np
import pandas as pd

import tsengine as te
from tsengine import layers
from tsengine.engine import files
from tsengine.model_names import CLASSICAL_METHODS


def long(series, freq="D", start="2023-01-01"):
    """A frame from {id: values}."""
    parts = [
        pd.DataFrame(
            {"unique_id": name, "ds": pd.date_range(start, periods=len(y), freq=freq), "y": y}
        )
        for name, y in series.items()
    ]
    return pd.concat(parts, ignore_index=True).astype({"y": float})


def weekly_pattern(length, seed=0, level=50.0, noise=1.0):
    generator = np.random.default_rng(seed)
    pattern = np.resize(generator.uniform(-10, 10, 7), length)
    return level + pattern + noise * generator.standard_normal(length)


def shops(count=6, length=90):
    return long({f"s{n}": weekly_pattern(length, n, 50 + 30 * n) for n in range(count)})


def quick(h=7, **options):
    learns = options.get("model") not in [*CLASSICAL_METHODS]
    return te.Forecaster(h, progress=False, **{"steps": 20 if learns else None} | options)


def of(frame, name, column="forecast"):
    return frame.loc[frame["unique_id"] == name, column].to_numpy()


def statuses(forecaster):
    return dict(forecaster.report()[["unique_id", "status"]].to_numpy())


def error_on_last_week(forecaster, table):
    past = table.groupby("unique_id").head(-7)
    both = forecaster.fit(past).predict().merge(table)
    return te.metrics.mae(both["y"], both["forecast"])


def promotions():
    table, generator = shops(8, 127), np.random.default_rng(0)
    table["promo"] = generator.random(len(table)) < 0.2
    table["y"] += 20 * table["promo"]
    table["region"] = np.where(table["unique_id"] < "s3", "north", "south")
    return table.groupby("unique_id").head(-7), table.groupby("unique_id").tail(7)


def own_network(**options):
    return te.Network(7, [layers.Flatten(), layers.Dense(8, "relu"), layers.Dense(1)], **options)


def as_if_trained(network):
    """A network on given weights, which counts as trained. It stays near the last value."""
    body = [*network.layers, layers.Skip()]
    options = {"roles": network.roles, "future_steps": network.future_steps}
    spec = te.Network(network.window, body, **options).spec
    return te.Network.from_weights(spec, network.weights.detach() / 20)


def explosive():
    network = te.Network(7, [layers.Flatten(), layers.Dense(1)])
    network.weights.data.fill_(1e6)
    return network


def forecast_one(y, h=7, freq="D", **options):
    return quick(h, steps=60, **options).fit(long({"a": y}, freq)).predict()["forecast"].to_numpy()


def default_forecast(table, h=7, level=80, quantiles=None, **options):
    """The default model's forecast of each series' last `h` rows, beside them; and the model."""
    past, ahead = table.groupby("unique_id").head(-h), table.groupby("unique_id").tail(h)
    forecaster = te.Forecaster(h, progress=False, **options).fit(past)
    future = ahead.drop(columns="y") if options.get("inputs") else None
    forecast = forecaster.predict(level=level, quantiles=quantiles, future=future).merge(ahead)
    if level == 80:
        forecast["width"] = forecast["forecast-hi-80"] - forecast["forecast-lo-80"]
    return forecast, forecaster


def edited_file(file, folder, path, value):
    """A copy of a forecaster's file, with `value` at the dotted `path` of its description."""
    text, tensors = files.load(file, "forecaster", lambda *parts: parts)
    *parents, key = (int(part) if part.isdigit() else part for part in path.split("."))
    parent = reduce(getitem, parents, saved := json.loads(text))
    parent[str(key) if isinstance(parent, dict) else key] = value
    files.write(folder / "edited", "forecaster", json.dumps(saved), tensors)
    return folder / "edited"


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)
