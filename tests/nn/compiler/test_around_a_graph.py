"""What a program does around its ops, which one graph or one autograd node could get wrong."""

import random
from collections import OrderedDict
from contextlib import suppress

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from tests.nn.compiler.test_backend import batch, pair
from tests.nn.witness import assert_same, kernels
from tsengine.nn.compiler import backend

pytestmark = [
    pytest.mark.usefixtures("fresh_dynamo", "forced"),
    pytest.mark.filterwarnings("ignore:tsengine fuses nothing"),
]


def assert_alike(use, forward, **members):
    """`use(model, module)` gives the same for the compiled module as for a plain one."""
    results = []
    for which in range(2):
        torch.manual_seed(0)
        both = pair(forward, **members)
        results.append(use(both[which], both[1]))
    torch.testing.assert_close(*results)


def gradients(module):
    return [parameter.grad for parameter in module.parameters()]


def test_an_activation_that_is_kept_has_its_gradient():
    def forward(m, x):
        m.hidden = m.first(x).tanh()
        return m.second(m.hidden)

    assert_alike(lambda model, m: torch.autograd.grad(model(batch(5, 4)).sum(), m.hidden), forward)


def test_separate_networks_have_separate_backward_passes():
    def use(model, module):
        for y in model(batch(5, 4)):
            y.sum().backward()
        return gradients(module)

    assert_alike(use, lambda m, x: (m.first(x).tanh(), m.second(x).tanh()))


def test_layers_that_fill_one_tensor_are_one_network():
    def forward(m, x):
        y = x.new_zeros(5, 2, 4)
        y[:, 0], y[:, 1] = m.first(x), m.second(x)
        return y

    assert assert_same(*pair(forward), batch(5, 4)) == ["region"]


def test_the_hook_of_an_unused_weight_is_not_called():
    def use(model, module):
        for parameter in module.parameters():
            parameter.register_hook(lambda gradient: gradient.clamp(-1, 1))
        model(batch(5, 4))[0].sum().backward()
        return gradients(module)

    assert_alike(use, lambda m, x: ((h := m.first(x)).tanh(), m.second(h)))


def test_a_second_derivative_is_none_where_torchs_is():
    def use(model, module):
        (slope,) = torch.autograd.grad(model(x := batch(5, 4)).sum(), x, create_graph=True)
        slope.square().sum().backward()
        return x.grad, gradients(module)

    assert_alike(use, lambda m, x: m.second(m.first(x)))


def test_a_write_through_data_reaches_the_backward_pass():
    def forward(m, x):
        h = m.first(x).sigmoid()
        h.data.round_()
        return m.second(h)

    assert_same(*pair(forward), batch(5, 4))


def test_an_op_that_fails_on_its_values_is_caught():
    def forward(m, x):
        h = m.first(x)
        try:
            return torch.linalg.cholesky(-h.T @ h)
        except torch.linalg.LinAlgError:
            return m.second(h)

    assert_same(*pair(forward), batch(5, 4))


def counts(m, x, index):
    m.calls += 1
    return m.first(x)[index]


def turns_gradients_off(m, x, index):
    with torch.no_grad():
        return m.first(x)[index]


def asserts(m, x, index):
    assert (index < len(x)).all()
    return m.first(x)


@pytest.mark.parametrize("forward", [counts, turns_gradients_off, asserts])
def test_an_error_leaves_the_state_that_it_does_in_torch(forward):
    def use(model, module):
        with suppress(IndexError, AssertionError):
            model(batch(5, 4), torch.tensor([9]))
        return module.calls, torch.is_grad_enabled()

    with torch.enable_grad():
        assert_alike(use, forward, calls=0)


def test_a_generator_of_its_own_advances():
    def use(model, module):
        module.generator = random.Random(0)
        return [model(batch(5, 4)) for _ in range(3)]

    assert_alike(use, lambda m, x: m.first(x) * m.generator.random())


def test_an_ordered_dict_is_reordered():
    def forward(m, x):
        m.gains.move_to_end(key := next(iter(m.gains)))
        return m.first(x) * m.gains[key]

    def use(model, module):
        module.gains = OrderedDict(a=1, b=2)
        return [model(batch(5, 4)) for _ in range(3)]

    assert_alike(use, forward)


def test_a_backward_pass_under_autocast():
    def use(model, module):
        loss = model.float()(torch.randn(5, 4)).sum()
        with torch.autocast("cpu"):
            loss.backward()
        return gradients(module)

    assert_alike(use, lambda m, x: m.second(m.first(x)))


def test_a_function_mode_is_applied_once():
    class Doubling(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            return 2 * result if func is functional.linear else result

    both = pair(lambda m, x: m.first(x))
    with Doubling():
        assert_same(*both, batch(5, 4))
    with torch.device("cpu"):
        assert assert_same(*both, batch(5, 4)) == ["region"]


@torch.no_grad()
def test_new_weights_may_lie_where_earlier_ones_have_moved_from():
    x, memory = torch.randn(5, 4), torch.randn(4, 4).numpy()
    compiled = torch.compile(lambda x, weight: functional.linear(x, weight), backend=backend)
    for _ in range(2):
        weight = nn.Parameter(torch.from_numpy(memory).normal_())
        with kernels() as seen:
            torch.testing.assert_close(compiled(x, weight), x @ weight.T)
        assert seen == ["region"]
        weight.share_memory_()
