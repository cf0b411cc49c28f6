"""Tensors that are not what their shape says: meta, sparse, shrunk or hugely expanded."""

import random

import pytest
import torch

import tsengine as te
from tests.hardening.calls import ARCHITECTURES, SERIES, Calls
from tests.ops.test_library import EVERY_OP
from tsengine import layers

OPS = torch.ops.tsengine
ENDLESS = 2**50
NETWORK = te.Network(2, [layers.RNN(2), layers.Last(), layers.Dense(1)]).requires_grad_(False)


def calls_of(name):
    """Enough for each optional tensor to occur."""
    return [getattr(Calls(random.Random(seed)), name)() for seed in range(8)]


def tensors_in(call):
    return {name: value for name, value in call.items() if isinstance(value, torch.Tensor)}


def expanded(*size, dtype=torch.float32):
    return torch.zeros((), dtype=dtype).expand(size)


@pytest.mark.parametrize("op", EVERY_OP)
def test_a_sparse_tensor_is_refused_by_name(op):
    for call in calls_of(op):
        for name, tensor in tensors_in(call).items():
            with pytest.raises(TypeError, match=f"^{name} must be an ordinary dense tensor"):
                getattr(OPS, op)(**call | {name: tensor.to_sparse()})


@pytest.mark.parametrize("op", [op for op in EVERY_OP if not op.startswith("window")])
def test_one_meta_tensor_does_not_give_unwritten_results(op):
    for call in calls_of(op):
        tensors = tensors_in(call)
        for name, tensor in tensors.items():
            if any(tensors[other].is_floating_point() for other in tensors.keys() - {name}):
                with pytest.raises(ValueError, match=f"^{name} is on meta"):
                    getattr(OPS, op)(**call | {name: tensor.to("meta")})


@pytest.mark.parametrize("kept", [0, 8, 4 * 2000 - 4])
@pytest.mark.parametrize("first", [0, 5])
def test_a_storage_that_was_shrunk_under_its_tensor_is_refused(kept, first):
    history = torch.rand(1000, 2)[first:]
    history.untyped_storage().resize_(kept)
    with pytest.raises(ValueError, match="no memory for them"):
        te.rollout(NETWORK, history, 1)


def test_a_misaligned_tensor_is_refused():
    series = torch.frombuffer(bytearray(41), dtype=torch.float32, offset=1)
    with pytest.raises(ValueError, match="not aligned"):
        te.ops.windows(series, 2)


def test_an_axis_of_one_element_may_have_any_stride(isa):
    series = torch.rand(1).as_strided((1, 1, 1), (2**62,) * 3)
    assert torch.equal(te.ops.windows(series, 1, horizon=0)[0].flatten(), series.flatten())
    pooled = te.ops.conv_relu_pool(series, torch.ones(1, 1, 1), padding=20, pool=4)
    assert pooled.sum() == series.sum() / 4


def training_expanded():
    call = Calls(random.Random(0)).train()
    spans = {"first_rows": ENDLESS, "counts_before": ENDLESS + 1}
    OPS.train(**call | {name: expanded(size, dtype=torch.int64) for name, size in spans.items()})


def models_expanded():
    weights = expanded(ENDLESS, ARCHITECTURES[0].graph.parameter_count)
    OPS.forward(torch.zeros(SERIES, 5, 3), weights, ARCHITECTURES[0].spec, torch.arange(SERIES))


INDICES = expanded(ENDLESS, dtype=torch.int64)
TOO_LARGE = {
    "model_index": lambda: NETWORK(expanded(ENDLESS, 2), INDICES),
    "models": models_expanded,
    "filters": lambda: te.ops.conv_relu_pool(
        torch.zeros(1, 1, 3), expanded(ENDLESS, 1, 1, 1), model_index=[0]
    ),
    "offsets": lambda: te.ops.window_index(INDICES, 2),
    "rows": lambda: te.ops.windows(torch.zeros(2, 1, 1).expand(2, 3, ENDLESS), 2, step=ENDLESS),
    "no windows": lambda: te.ops.gather_windows(
        torch.zeros(1, 3), INDICES[:0].view(0, 2), 2**62, 2**62
    ),
    "no signals": lambda: te.ops.conv_relu_pool(expanded(0, 1, 2**62), torch.zeros(9, 1, 1)),
    "no steps": lambda: te.rollout(NETWORK, expanded(ENDLESS, 2), 0, bounds=(0, 1)),
    "carried history": lambda: te.rollout(NETWORK, expanded(1, ENDLESS), 1, state="carry"),
    "spans": training_expanded,
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_an_expanded_view_past_all_memory_is_refused_before_it_is_read(little_memory, case):
    with pytest.raises(MemoryError, match="GiB is available"):
        TOO_LARGE[case]()


def test_a_sequence_past_the_limit_of_working_memory_is_refused(little_memory):
    stack = torch.zeros(1, 2), None, None, "tanh", 1, 1, 0, None
    with pytest.raises(ValueError, match="limit on that working memory"):
        OPS.recurrence_backward(None, torch.ones(1, 1, 1), None, expanded(ENDLESS, 1, 1), *stack)


def test_a_bad_index_into_expanded_series_is_named(little_memory):
    with pytest.raises(IndexError, match=r"index\[0\] starts at 9"):
        te.ops.gather_windows(expanded(ENDLESS, 5), torch.tensor([[0, 9]]), 2)
