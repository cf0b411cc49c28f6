import pandas as pd
import pytest

import tsengine as te
from tests.cli.commands import NAIVE, printed, refusal, run, sales, save
from tests.forecast.tables import as_if_trained, own_network

pytestmark = pytest.mark.usefixtures("folder")


def test_a_saved_forecaster_goes_on_from_newer_history_with_the_same_columns(request):
    save(sales().assign(price=1.5))
    run(f"fit sales.csv {NAIVE} --target-col kg --out model")
    request.getfixturevalue("no_fit")
    save(sales(days=44).assign(price=1.5))
    result = printed("forecast sales.csv --model model")
    assert result.iloc[0].tolist() == ["a", "2024-02-14", 3]
    assert printed("forecast sales.csv --model model --as-of 2024-02-12")["forecast"][0] == 2


def test_the_newer_file_may_be_read_differently():
    run(f"fit sales.csv {NAIVE} --out model")
    save(pd.concat([sales(), sales()]).rename(columns={"sku": "item"}))
    result = printed("forecast sales.csv --model model --id-col item --duplicates sum")
    assert (result["item"][0], result["forecast"][0]) == ("a", 2)


def test_inputs_and_static_columns_are_remembered():
    frame = sales(days=45).assign(Size=lambda f: f.sku.str.upper(), Price=lambda f: f.index % 5)
    past = frame["day"] < "2024-02-12"
    save(frame[past])
    save(frame[~past], "future.csv")
    fitting = "--h 3 --model linear --steps 5 --id-col 1 --inputs price --static size"
    run(f"fit sales.csv {fitting} --out model")
    line = "forecast sales.csv --future future.csv"
    assert run(f"{line} --model model").stdout == run(f"{line} {fitting}").stdout


def test_a_forecaster_from_python_finds_its_columns():
    frame = sales().assign(shop="x", y=2024, m=lambda f: f.day.dt.month, d=lambda f: f.day.dt.day)
    frame["kg"] += frame.index % 5
    save(frame := frame.drop(columns="day"))
    columns = {"id_col": ["shop", "sku"], "time_col": ["y", "m", "d"], "target_col": "kg"}
    forecaster = te.Forecaster(2, model="mlp", steps=3, per_series=True, **columns).fit(frame)
    forecaster.save("model")
    result = printed("forecast sales.csv --model model")
    assert result["forecast"].tolist() == pytest.approx(forecaster.predict()["forecast"].tolist())


def test_options_of_a_fit_are_refused_with_a_saved_forecaster():
    run(f"fit sales.csv {NAIVE} --out model")
    for option in ("--seed 0", "--per-series", "--freq D", "--inputs kg", "--h 4", "--retrain"):
        assert option.split()[0] in refusal(f"forecast sales.csv --model model {option}")


@pytest.mark.parametrize("command", ["backtest", "fit --out other"])
def test_a_saved_forecaster_is_not_fitted_again(command):
    run(f"fit sales.csv {NAIVE} --out model")
    assert "fitted already" in refusal(f"{command} sales.csv --h 3 --model model")


def test_a_saved_network_is_used_as_it_is():
    network = te.Network(1, [te.layers.Flatten(), te.layers.Dense(1)])
    for weights in network.layer_weights(1).values():
        weights.fill_(1)
    network.save("net")
    assert printed("forecast sales.csv --model net --h 2")["forecast"].tolist() == [8, 9, 108, 109]
    assert "--h" in refusal("forecast sales.csv --model net")
    assert "Dense" in run("check net").stdout


def test_check_describes_a_forecaster_and_finds_damage(folder):
    save(sales().assign(kg=[number % 5 + number % 3 for number in range(84)]))
    run(f"fit sales.csv {NAIVE} --out model")
    described = run("check model").stdout
    assert "3 steps" in described
    assert "id 'sku'; time 'day'; values 'kg'" in described
    assert "--gaps cannot apply" in refusal("check model --gaps zero")
    whole = (folder / "model").read_bytes()
    for damaged in (whole[:-1] + bytes([whole[-1] ^ 1]), whole[:50]):
        (folder / "model").write_bytes(damaged)
        assert "damaged" in refusal("check model")


def test_the_parts_of_a_key_cannot_change_places():
    save(sales().assign(shop="north"))
    run("fit sales.csv --h 3 --model naive --id-col shop --id-col sku --out model")
    assert "in that order" in refusal("forecast sales.csv --model model --id-col sku --id-col shop")


@pytest.mark.filterwarnings("ignore:.*too few past errors")
def test_each_command_runs_on_the_device_that_it_is_given(folder, fake_gpu):
    for line in (
        "fit sales.csv --h 3 --model mlp --steps 2 --out saved",
        "backtest sales.csv --h 3 --model mlp --steps 2",
        "forecast sales.csv --model saved",
        "rollout sales.csv --model saved --out job",
    ):
        fake_gpu.events.clear()
        run(f"{line} --device cuda")
        assert fake_gpu.chunks


def test_a_saved_forecaster_forecasts_a_shorter_horizon_but_not_from_inside_its_fit():
    run(f"fit sales.csv {NAIVE} --out model")
    assert printed("forecast sales.csv --model model --h 1")["forecast"].tolist() == [1, 101]
    assert "--as-of 2024-02-11" in refusal("forecast sales.csv --model model --as-of 2024-02-01")
    assert "2024-02-11" in run("check model").stdout


def test_a_trained_network_needs_the_end_of_its_training():
    as_if_trained(own_network()).save("net")
    for line in ("backtest sales.csv", "forecast sales.csv --level 50"):
        assert "--trained-until never" in refusal(f"{line} --h 3 --model net")
        run(f"{line} --h 3 --model net --trained-until 2024-01-20")


def test_a_model_of_numbered_columns_reads_them_again(folder):
    (folder / "wide.csv").write_text("V1,V2,V3,V4\nH1,5,9,7\nH2,8,6,1\n")
    run("fit wide.csv --h 1 --model naive --out wide.safetensors")
    assert printed("forecast wide.csv --model wide.safetensors")["forecast"].tolist() == [7, 1]
