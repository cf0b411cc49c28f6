import pandas as pd
import pytest

import tsengine as te
from tests.cli.commands import printed, refusal, run, sales, save
from tsengine.model_names import CLASSICAL_METHODS

pytestmark = [
    pytest.mark.usefixtures("folder"),
    pytest.mark.filterwarnings("ignore:.*too few past"),
]


def test_a_backtest_scores_every_model():
    run("fit sales.csv --h 5 --model ses --as-of 2024-02-01 --out old.safetensors")
    models = "--model theta --model mlp --steps 2 --model old.safetensors"
    files = "--scores scores.csv --report report.csv --out out.csv"
    result = run(f"backtest sales.csv --h 3 --quantiles 0.9 {models} {files}")
    scores = pd.read_csv("scores.csv")
    assert scores["model"].tolist() == ["theta", "mlp", "old", "seasonal_naive"]
    assert f"{scores['pinball-90'][2]:.3f}" in result.stderr
    assert list(pd.read_csv("out.csv"))[3:7] == ["theta", "theta-q-90", "mlp", "mlp-q-90"]
    assert len(pd.read_csv("report.csv")) == 2 * 3


def test_many_scores_are_not_cut_to_fit_the_terminal():
    models = " ".join(f"--model {name}" for name in CLASSICAL_METHODS)
    lines = run(f"backtest sales.csv --h 3 --level 50 {models}").stderr.splitlines()
    [header] = (line for line in lines if line.startswith("Scores"))
    assert header.replace("seasonal naive", "seasonal_naive").split()[1:] == [*CLASSICAL_METHODS]


def test_forecasts_stand_side_by_side(folder):
    frame = sales(days=45).assign(price=lambda f: f.index % 5)
    save(frame[past := frame["day"] < "2024-02-12"])
    save(frame[~past], "future.csv")
    line = "forecast sales.csv --h 3 --target-col kg --level 50"
    network = "--model linear --steps 2 --inputs price --future future.csv"
    both = printed(f"{line} --model drift {network} --report report.csv --plot plot.svg")
    for name, options in {"drift": "--model drift", "linear": network}.items():
        assert both[f"{name}-hi-50"].equals(printed(f"{line} {options}")["forecast-hi-50"])
        assert f">{name}<" in (folder / "plot.svg").read_text()
    assert pd.read_csv("report.csv")["model"].tolist() == ["drift", "linear"] * 2


@pytest.mark.parametrize("command", ["fit --out model", "rollout --out job"])
def test_other_commands_take_one_model(command):
    assert "takes one --model" in refusal(f"{command} sales.csv --h 3 --model ses --model theta")


def test_calendar_options_reach_the_saved_settings(folder):
    (folder / "events.csv").write_text("holiday,ds,upper_window\nfair,2024-01-20,1\n")
    line = "fit sales.csv --h 3 --model linear --steps 2 --events events.csv"
    run(f"{line} --holidays US --no-calendar --season-length 14 --season-length 7 --out model")
    settings = te.Forecaster.load("model").settings
    assert (settings.holidays, settings.calendar, settings.seasons) == ("US", False, (7, 14))
    assert settings.events == (("fair", "2024-01-20", "2024-01-21"),)
    assert "overwrite the events" in refusal(f"{line} --out model --report events.csv")
