"""Networks that read known covariates past their window."""

import pytest
import torch
from torch.testing import assert_close

import tsengine as te
from tests.engine.torch_loop import assert_follows, torch_loop
from tests.oracle.network import Oracle
from tests.oracle.rollout import rollout as rollout_by_torch
from tests.strategies import values
from tsengine.layers import Concatenate, Dense, Flatten, Scale, Unscale

pytestmark = pytest.mark.usefixtures("backend")
WINDOW, AHEAD, ADVANCE = 4, 3, 2


@pytest.fixture
def network():
    both = [Flatten(), Flatten(inputs="future"), Concatenate(inputs=[-2, -1])]
    layers = [Scale([1, 2], [3, 4]), *both, Dense(ADVANCE), Unscale()]
    options = {"roles": ["future", "target"], "future_steps": AHEAD, "dtype": torch.float64}
    return te.Network(WINDOW, layers, **options)


def test_they_are_an_argument_or_further_rows_whose_other_channels_are_not_read(network):
    x = values(0, 5, WINDOW + AHEAD, 2)
    x[:, WINDOW:, 1] = torch.nan
    expected = Oracle(network)(x, network.weights)
    assert expected.isfinite().all()
    for model in (network, network.to_torch()):
        assert_close(model(x), expected)
        assert_close(model(x[:, :WINDOW], future=x[:, WINDOW:, 0]), expected)
        with pytest.raises(ValueError, match="pass future="):
            model(x[:, :WINDOW])


@pytest.mark.parametrize(("steps", "rows"), [(1, 3), (2, 3), (3, 5), (18, 19)])
def test_a_rollout_needs_those_of_its_last_forecast_and_no_more(network, steps, rows):
    history, future = values(0, 5, WINDOW, 2), values(1, 5, steps + AHEAD, 1)
    got = te.rollout(network, history, steps, future=future[:, :rows].clone())
    assert_close(got, rollout_by_torch(network, history, steps, future=future))
    with pytest.raises(ValueError, match=f"for {rows} steps"):
        te.rollout(network, history, steps, future=future[:, : rows - 1])


def test_a_state_cannot_be_carried(network):
    with pytest.raises(ValueError, match="cannot run future_steps"):
        te.rollout(network, values(0, 5, WINDOW, 2), 1, state="carry", future=values(1, 5, AHEAD))


def test_training_takes_them_from_the_series(network):
    series, options = values(0, 20, 2), {"steps": 5, "batch_size": 4}
    x = series.unfold(0, WINDOW + AHEAD, 1).mT
    expected = torch_loop(network, x, x[:, WINDOW : WINDOW + ADVANCE, 1], **options)
    assert_follows(te.train(network, series, **options), expected)


def test_opcheck(network):
    x, weights = values(0, 2, WINDOW + AHEAD, 2).requires_grad_(), network.weights
    torch.library.opcheck(torch.ops.tsengine.forward, (x, weights, network.spec, None))
    future = {"future": values(1, 2, 5).requires_grad_()}
    torch.library.opcheck(torch.ops.tsengine.rollout, (x, weights, network.spec, 3), future)
