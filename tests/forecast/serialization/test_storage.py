from pathlib import Path

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import tsengine as te
from tests.forecast.tables import as_if_trained, edited_file, long, quick, shops, weekly_pattern
from tsengine import layers
from tsengine.engine import files

pytestmark = pytest.mark.filterwarnings("ignore:.*too few past errors")
OWN = te.Network(3, [layers.Flatten(), layers.Dense(1)])
VERSION_1 = Path(__file__).with_name("version_1.safetensors")


def mixed(length):
    sparse = np.resize([0, 0, 3, 0, 1], length)
    table = long({"=a": weekly_pattern(length), "b": weekly_pattern(length, 1), "c": sparse})
    return table.assign(size=table["unique_id"].str.len(), kind=table["unique_id"] > "a")


@pytest.mark.parametrize(
    "options",
    [
        {"static": ["size", "kind"], "calendar": True},
        {"model": "lstm", "per_series": True},
        {"model": "dlinear", "calendar": True},
        {"model": "tcn", "per_series": True},
        {"model": "nbeats", "static": ["size"]},
        {"model": "naive", "as_of": "2023-03-01"},
        {"model": OWN},
        {"model": as_if_trained(OWN), "steps": None, "trained_until": "2023-01-20"},
    ],
    ids=["auto", "per series", "dlinear", "tcn", "nbeats", "naive", "untrained", "trained"],
)
def test_a_loaded_forecaster_forecasts_newer_history_like_the_original(tmp_path, options):
    forecaster = quick(**options).fit(mixed(90))
    forecaster.save(tmp_path / "model")
    loaded = te.Forecaster.load(tmp_path / "model")
    forecast = loaded.predict(mixed(100), level=80)
    assert str(forecast["ds"].min().date()) == "2023-04-11"
    assert_frame_equal(forecast, forecaster.predict(mixed(100), level=80), check_exact=True)
    assert_frame_equal(loaded.simulate(mixed(100)), forecaster.simulate(mixed(100)))
    assert_frame_equal(loaded.report(), forecaster.report())
    assert repr(loaded) == repr(forecaster)
    with pytest.raises(ValueError, match="has no history"):
        loaded.predict()


def test_format_version_1_opens_and_forecasts_as_it_did():
    forecast = te.Forecaster.load(VERSION_1).predict(mixed(50), level=80)
    expected = [
        [45.31134, 43.67854, 46.94413],
        [53.14773, 51.61587, 54.6796],
        [56.40038, 55.0492, 57.75156],
        [0.8595, 0.0, 3.02213],
    ]
    np.testing.assert_allclose(forecast.iloc[::6, 2:], expected, atol=1e-3)


def test_a_loaded_forecaster_is_saved_with_the_same_description(tmp_path):
    """The checksum covers that text, and an unfinished job pins the checksum."""
    te.Forecaster.load(VERSION_1).save(tmp_path / "model")
    then, now = (
        files.load(path, "forecaster", lambda text, _: text)
        for path in (VERSION_1, tmp_path / "model")
    )
    assert now == then


def test_options_that_are_numpy_strings_are_saved(tmp_path):
    quick(model=np.str_("naive"), gaps=np.str_("zero")).fit(shops(1)).save(tmp_path / "model")
    loaded = te.Forecaster.load(tmp_path / "model")
    assert (loaded.settings.model, loaded.table.gaps) == ("naive", "zero")


def test_a_wrong_file_is_refused_with_what_it_holds(tmp_path):
    path = tmp_path / "model"
    OWN.save(path)
    with pytest.raises(ValueError, match=r"holds a network, which tsengine\.load opens"):
        te.Forecaster.load(path)
    quick(model="mlp").fit(shops(2)).save(path)
    with pytest.raises(ValueError, match=r"holds a forecaster, which tsengine\.Forecaster\.load"):
        te.load(path)
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    with pytest.raises(ValueError, match="damaged"):
        te.Forecaster.load(path)
    files.write(path, "forecaster", '{"settings": 1}', {})
    with pytest.raises(ValueError, match="does not describe a forecaster"):
        te.Forecaster.load(path)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("scope.h", 2**31, "scope.h must be 7"),
        ("scope.reach", 2**31, "scope.reach is limited to"),
        ("scope.season", 0, "scope.season must be at least 1"),
        ("features.calendar", 2**31, "calendar channels must be 0"),
        ("features.categories.0.0", "\ud800", "surrogates not allowed"),
        ("grid.step", 0, "step must be at least 1"),
        ("grid.unit", "year", "'year' - at `\\$.grid.unit`"),
        ("grid.timezone", "Nowhere", "timezone 'Nowhere' is unknown"),
        ("ensembles.0.weights.0", float("nan"), "holds the number NaN"),
        ("ensembles.0.weights.0", 5.0, "must sum to one"),
        ("ensembles.0.labels", ["b", "b"], "distinct labels"),
        ("ensembles.0.errors", "0", "shape of a row of errors"),
        ("ensembles.0.members.0.effort.copies", 2**31, "number of a member's models"),
        ("ensembles.0.members.0.design.window", 6, "design.window must be 7"),
        ("ensembles.0.members.1.method", "oracle", "method must be one of"),
        ("ensembles.0.members.0.design.by_level", 2, r"<= 1.0 - at `\$.design.by_level`"),
        ("ensembles.0.members.0.design.units", 2**63, "holds the number 9223372036854775808"),
        ("ensembles.0.members.0.design.size", 1, "unknown field `size`"),
        ("ensembles.0.factors", {"b": 0}, "> 0.0 - at"),
        ("grid.steps", 1, "unexpected keyword argument 'steps'"),
        ("ensembles.1.strata", [1], "shape of the strata"),
    ],
)
def test_inconsistent_parts_are_refused_on_loading(tmp_path, path, value, message):
    with pytest.raises(ValueError, match=message):
        te.Forecaster.load(edited_file(VERSION_1, tmp_path, path, value))
