import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import font_manager

EXAMPLES = Path(__file__).parent.parent / "examples"

pytestmark = pytest.mark.filterwarnings("error:Glyph")


class Output:
    def __init__(self, text, svg):
        self.text, self.svg = text, svg

    def rows(self, label):
        """The figures on each line that starts with `label`."""
        lines = re.findall(rf"^  {label}(.*)", self.text, re.MULTILINE)
        return np.array([re.findall(r"-?\d+\.\d+|nan", line) for line in lines], float)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a script as the shell would, on a file that holds `table` if there is one."""
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(script, table, options):
        path, plot, file = EXAMPLES / f"{script}.py", tmp_path / "new" / "plot.svg", []
        if table is not None:
            file = [tmp_path / "in $ and $.csv"]
            text = table if isinstance(table, str) else table.to_csv(index=False)
            file[0].write_text(text, encoding="utf-8")
        arguments = [path, *file, "--plot", plot, *options.split()]
        monkeypatch.setattr(sys, "argv", list(map(str, arguments)))
        runpy.run_path(str(path), run_name="__main__")
        output = Output(capsys.readouterr().out, plot.read_text(encoding="utf-8"))
        assert ("GENERATED" in output.text) == ("GENERATED" in output.svg) == (table is None)
        return output

    return run


def daily(values, **columns):
    return pd.DataFrame(
        {"date": pd.date_range("2021", periods=len(values)), "kg": values} | columns
    )


def matrix(rows):
    return "\n".join(",".join(map(str, row)) for row in rows)


def test_the_sunspot_cnn_beats_the_last_value_on_noisy_cycles(run):
    output = run("sunspot_cnn", None, "--epochs 6")
    assert "6,401 weights on 2,308 values" in output.text
    assert (output.rows("CNN") < output.rows("last value")).all()


def test_a_silso_file_needs_no_options_and_its_minus_one_is_missing(run):
    lines = [
        f"{1900 + t // 12};{t % 12 + 1:02};{1900 + t / 12:.3f};{-1 if t == 99 else 3 * t:6.1f}; 0;1"
        for t in range(100)
    ]
    output = run("sunspot_cnn", "\n".join(lines), "--epochs 2")
    assert output.rows("last value").tolist() == [[3, 3]]
    assert np.isfinite(output.rows("CNN")).all()


def test_both_temperature_networks_fit_better_than_a_constant(run):
    output = run("temperature_mlp", None, "--epochs 150")
    assert "14 inputs" in output.text
    assert output.rows("ReLU")[0, 0] < 50 > output.rows("sigmoid")[0, 0]  # a constant has over 100


def test_temperatures_are_predicted_from_their_own_rows(run):
    forecast = np.random.default_rng(0).normal(0, 5, 200)
    table = daily(forecast, **{"$a_$": forecast, "sky": ["clear", "grey"] * 100})
    table.loc[3, "$a_$"] = table.loc[5, "kg"] = np.nan
    output = run(
        "temperature_mlp", table.sample(frac=1, random_state=0), "--target-col kg --epochs 100"
    )
    assert output.rows("sigmoid")[0, 1] < output.rows("previous row")[0, 1] / 10
    assert "<!-- $a_$ -->" in output.svg


def test_the_markov_mlp_comes_near_the_noise_and_not_under_it(run):
    output = run("markov_mlp", None, "")
    assert "61 weights on 604 values" in output.text
    assert "933 origins" in output.svg
    network, naive = output.rows("one step")[0]
    assert 0.035 < network < naive
    assert output.rows("64 steps")[0, 0] > 2 * network


def test_each_horizon_is_scored_against_its_own_time(run):
    output = run("markov_mlp", daily(np.arange(300) / 10), "--epochs 1")
    for label, k in ("one step", 1), ("4 steps", 4), ("64 steps", 64):
        assert output.rows(label)[0, 1] == pytest.approx((k / 10) ** 2, abs=1e-3)


def test_the_symbol_networks_learn_what_the_baselines_cannot(run):
    output = run("symbol_rnn", None, "--epochs 10")
    assert output.rows("(?:RNN|GRU|LSTM)")[:, 2].max() > 85
    assert output.rows("(?:last symbol|commonest)").max() < 60


def test_symbols_that_alternate_are_continued_by_two_layers(run):
    rows = [[(row + t) % 2 for t in range(8)] for row in range(110)]
    output = run("symbol_rnn", matrix(rows), "--epochs 20 --layers 2")
    assert output.rows("(?:RNN|GRU|LSTM)").tolist() == [[100] * 3] * 3
    assert output.rows("last symbol").tolist() == [[0, 0, 50]]


def test_every_sales_model_beats_the_last_value(run):
    output = run("sales_rnn", None, "--epochs 100")
    assert "6 models of 89 weights" in output.text
    assert (output.rows("RNN")[:, 0] < output.rows("last value")[:, 0]).all()


def test_sales_are_scored_and_forecast_in_their_own_units(run):
    sales = np.tile([0.0, 10, 20, 10], 50)
    parts = [daily(sales, id="a"), daily(1024 * sales, id="b"), daily(sales[:9], id="new")]
    output = run("sales_rnn", pd.concat(parts), "--epochs 50")
    assert "Left out, with under 28 values: new" in output.text
    mae, mase = output.rows("last value")[:, [2, 5]].T
    assert (mae.tolist(), mase.tolist()) == ([10, 10240], [1, 1])
    assert np.isfinite(output.rows("RNN")).all()
    small, large = output.rows("next 7:")
    np.testing.assert_allclose(large / 1024, small, atol=0.051)


def test_ids_stay_text_and_one_without_a_font_is_explained(run, monkeypatch):
    fonts = [font for font in font_manager.fontManager.ttflist if "mpl-data" in font.fname]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", fonts)
    parts = [daily(np.arange(40.0), id=name).drop(index=20) for name in ("$5 ^ $", "茄类")]
    output = run("sales_rnn", pd.concat(parts), "--epochs 1")
    assert "<!-- $5 ^ $ -->" in output.svg
    assert "No installed font can draw '茄类'" in output.text
    assert "series 2 (no font for its name)" in output.svg


@pytest.mark.parametrize(
    ("script", "table", "options", "message"),
    [
        ("sunspot_cnn", None, "absent.csv", "No such file"),
        ("sunspot_cnn", daily(range(9)), "", "needs 20 values, and the file has 9"),
        ("sunspot_cnn", daily(range(30), price=1.5), "", "choose with --target-col"),
        ("temperature_mlp", daily(range(30)), "", "actual"),
        ("temperature_mlp", None, "--plot plot.txt", "--plot must end in"),
        ("markov_mlp", pd.concat([daily([1, 2], id=i) for i in "ab"]), "", "takes one series"),
        ("markov_mlp", None, "--epochs 0", "epochs"),
        ("symbol_rnn", matrix([[0, 1, 1, 0], [1, 1, 2, 0]]), "", "sequence 2 has 2 at 3"),
        ("symbol_rnn", matrix([[0, 1, 1, 0]] * 100), "", "over 100 sequences"),
        ("sales_rnn", daily(range(9)), "", "needs a series of 28 values"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_bad_input_ends_with_a_message(run, script, table, options, message):
    with pytest.raises(SystemExit, match=f"{script}.py: error: .*{message}"):
        run(script, table, options)
