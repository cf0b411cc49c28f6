"""Calls do not make the host wait for a GPU, and a CUDA graph keeps their index checks.

Triton's interpreter stands in for the GPU's kernels, and the meta device for its memory.
"""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import tsengine as te
from tests.gpu.stand_ins import INTERPRETED
from tsengine import layers
from tsengine.backends.base import RolloutCall
from tsengine.ops import devices
from tsengine.ops.rollout_shape_checks import check_shapes
from tsengine.ops.rollout_value_checks import check_values

aten = torch.ops.aten
READS = {aten._local_scalar_dense, aten.nonzero, aten.equal, aten.is_nonzero, aten.masked_select}


class NoReading(TorchDispatchMode):
    """Fails where a value would be read, inside the engine's ops too."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        assert op.overloadpacket not in READS, f"{op} would wait for the GPU"
        if op.namespace != "tsengine":
            return op(*args, **(kwargs or {}))
        with self:
            keys = torch.DispatchKeySet(torch.DispatchKey.CPU)
            return op.redispatch(keys, *args, **(kwargs or {}))


@pytest.fixture
def remote(monkeypatch):
    """Every tensor counts as a GPU's."""
    if not INTERPRETED:
        pytest.skip("with a GPU, tests/gpu/test_cuda.py checks this on the real thing")
    monkeypatch.setattr(devices, "on_host", lambda tensor: False)
    with te.backend("triton"):
        yield


@pytest.fixture
def captured(remote, monkeypatch):
    monkeypatch.setattr(devices, "capturing", lambda tensor: True)


def mlp(**options):
    return te.Network(2, [layers.Flatten(), layers.Dense(1)], **options)


def with_gradients(function, x):
    x = x.clone().requires_grad_()
    y = function(x)
    return y, torch.autograd.grad(y.sum(), x)


def assert_reads_nothing(call):
    with NoReading():
        got = call()
    with te.backend("reference"):
        torch.testing.assert_close(got, call())


def test_the_spy_sees_into_an_op(remote):
    with NoReading(), pytest.raises(AssertionError, match="would wait"):
        te.rollout(mlp(), torch.randn(2, 3), 1, model_index=torch.tensor([0, 0]))


def test_calls_without_an_index_read_nothing(remote):
    x, weight, cell = torch.randn(2, 2), torch.randn(2, 1, 2), torch.nn.RNN(1, 2)
    network = mlp()
    sampling = {"paths": 3, "noise": x[0].abs(), "bounds": (-1, x[1].abs()), "quantiles": [0.5]}
    for call in (
        lambda: with_gradients(network, x),
        lambda: te.rollout(network, x, 2, **sampling),
        lambda: with_gradients(lambda x: te.ops.windows(x, 1)[0], x),
        lambda: with_gradients(lambda x: te.ops.conv_relu_pool(x[:, None], weight, None, 1, 2), x),
        lambda: with_gradients(
            lambda x: te.ops.recurrence(x[..., None], cell.all_weights, "tanh")[0], x
        ),
    ):
        assert_reads_nothing(call)


class NoListIndex(NoReading):
    def __torch_dispatch__(self, op, *others, **options):
        assert op.overloadpacket is not aten.lift_fresh, "a list would be copied to the GPU"
        return super().__torch_dispatch__(op, *others, **options)


WIDE = [layers.Dense(300), layers.Last(), layers.Dense(1)]


@pytest.mark.parametrize(
    ("state", "chain"),
    [
        ("window", [layers.Normalize(), *WIDE, layers.Skip(2), layers.Denormalize()]),
        ("carry", [layers.RNN(2), *WIDE]),
    ],
)
def test_a_rollout_step_by_step_and_its_gradient_read_nothing(captured, state, chain):
    network = te.Network(2, chain, roles=["past", "target", "future"])
    history, future = torch.randn(2, 4, 3), torch.randn(2, 2)
    te.rollout(network, history, 2, state=state, future=future)  # the passes run once, on the host
    with NoListIndex():
        got = with_gradients(
            lambda x: te.rollout(network, x, 2, state=state, future=future), history
        )
    with te.backend("cpu"):
        expected = with_gradients(
            lambda x: te.rollout(network, x, 2, state=state, future=future), history
        )
    torch.testing.assert_close(got, expected)


def test_known_inputs_without_an_index_are_checked_from_shapes():
    knowing = mlp(roles=["target", "future"])
    history, future = torch.empty(2, 2, 2, device="meta"), torch.empty(2, 1, device="meta")
    call = check_shapes(
        RolloutCall(history, knowing.weights.to("meta"), knowing.spec, 2, future=future)
    )
    with pytest.raises(ValueError, match="for 2 steps past the history, got 1"):
        check_values(call)


FLEET = mlp(roles=["target", "future"]).repeat(2)
INDICES = {"offsets": [0, 3, 7], "origins": [-1, 3], "model_index": [1, 0]}


def indexed_rollout(steps=2, **changes):
    indices = {name: torch.tensor(values) for name, values in (INDICES | changes).items()}
    history = torch.arange(14.0).view(7, 2)
    return te.rollout(FLEET, history, steps, future=torch.ones(2, 2), **indices)


def test_a_captured_call_reads_no_index(captured):
    x, fleet, index = torch.randn(3, 2), mlp().repeat(2), torch.tensor([1, 0, 1])
    assert_reads_nothing(indexed_rollout)
    assert_reads_nothing(lambda: with_gradients(lambda x: fleet(x, index), x))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"model_index": [2, 0]}, "model_index is out of range for 2 models"),
        ({"model_index": [0, -1]}, "model_index is out of range"),
        ({"offsets": [0, 3, 8]}, "offsets must run from 0 to 7"),
        ({"offsets": [1, 4, 7]}, "offsets must run from 0 to 7"),
        ({"offsets": [0, 9, 7]}, "offsets must not decrease"),
        ({"origins": [4]}, "does not lie within its series"),
        ({"origins": [-2]}, "does not lie within its series"),
        ({"steps": 3}, "future does not last"),
    ],
)
def test_a_captured_call_asserts_its_indices_on_the_device(captured, fault, message):
    with NoReading(), pytest.raises(RuntimeError, match=f"tsengine: .*{message}"):
        indexed_rollout(**fault)


def test_a_result_whose_size_depends_on_values_is_not_captured(captured):
    with pytest.raises(RuntimeError, match="call window_index before the capture"):
        te.ops.window_index([0, 5], 2)


@pytest.mark.parametrize(
    "options",
    [
        {"bounds": (torch.tensor([0, torch.nan, 0]), None)},
        {"bounds": (0.5, torch.tensor([1.0, 0, 1]))},
        {"paths": 2, "noise": torch.tensor([1.0, -1, 1])},
        {"paths": 2, "noise": torch.tensor([[1.0], [torch.inf], [1]]), "bounds": (0, 1)},
    ],
)
def test_invalid_values_on_the_device_give_nan_only_in_their_series(remote, options):
    network = mlp()
    with NoReading():
        is_nan = te.rollout(network, torch.randn(3, 2), 2, **options).isnan().flatten(1)
    assert is_nan.all(1).tolist() == is_nan.any(1).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": (1, 0)}, "bounds of series 0 are NaN, or lower is above upper"),
        ({"bounds": ([0, 2, 0], torch.ones(3, 1))}, "bounds of series 1"),
        ({"paths": 2, "noise": [1, -1, 1], "seed": [1, 2, 3]}, "noise is a standard deviation"),
    ],
)
def test_values_from_the_host_are_checked_there(options, message):
    network, history = mlp().to("meta"), torch.empty(3, 2, device="meta")
    with pytest.raises(ValueError, match=message):
        te.rollout(network, history, 2, **options)
    assert te.rollout(network, history, 2, bounds=(0, [1, 2, 3])).shape == (3, 2)


def test_indices_from_the_host_are_checked_there_and_then_moved():
    def checked(**changes):
        indices = {name: torch.tensor(values) for name, values in (INDICES | changes).items()}
        fleet, history = mlp().repeat(2).to("meta"), torch.empty(7, device="meta")
        call = check_shapes(RolloutCall(history, fleet.weights, fleet.spec, 2, **indices))
        check_values(call)
        return call

    call = checked()
    assert all(index.is_meta for index in (call.offsets, call.origins, call.model_index))
    assert call.origins.shape == (2, 2)
    with pytest.raises(IndexError, match="model_index holds 2"):
        checked(model_index=[2, 0])
    with pytest.raises(ValueError, match="origin 4, past its end"):
        checked(origins=[4])


def test_a_graph_takes_a_few_numbers_from_the_host_as_constants(captured):
    values = torch.arange(6).view(2, 3).T
    assert torch.equal(devices._as_constants("origins", values, torch.empty(0)), values)
    with pytest.raises(ValueError, match=r"origins is on the host.*move it to meta before"):
        devices.to_device("origins", torch.arange(65), torch.empty(0, device="meta"))
