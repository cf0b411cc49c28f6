import random

import numpy as np
import pytest
import torch
from torch import nn

from tests.importers import stepwise
from tests.importers.forecasters import Custom, cases, gru
from tsengine.importers import from_torch
from tsengine.importers.imported_model import TensorRef
from tsengine.importers.layout import OutputLayout
from tsengine.importers.torch.convert import import_model


def import_case(name):
    case = (cases() | stepwise.cases())[name]
    return case.module, import_model(case.module, torch.randn(case.shape), case.layout)


def test_weights_refer_to_the_modules_own_tensors():
    module, model = import_case("CNN then time-major LSTM")
    assert model.blocks[0].source == TensorRef("conv.weight", (0, 2, 1))
    own = [module.get_parameter(name).permute(axes) for _, (name, axes) in model.blocks]
    weights = torch.cat([block.flatten() for block in own])
    assert weights.equal(model.weights(like=weights)[0])
    assert (model.constants, model.mode_dependent, model.detached) == (set(), False, False)


def test_folded_weights_have_no_source():
    _, model = import_case("batch norm before a flatten")
    sources = [block.source for block in model.blocks]
    assert sources == [
        TensorRef("0.weight", (0, 2, 1)),
        TensorRef("0.bias", (0,)),
        None,
        None,
    ]
    assert {"2.running_mean", "4.weight"} <= model.constants
    assert model.mode_dependent


def test_a_cell_in_a_loop_names_its_tensors_once():
    _, model = import_case("a cell on projected steps")
    names = [block.source.name for block in model.blocks]
    assert names[:4] == ["embed.weight", "embed.bias", "cell.weight_ih", "cell.weight_hh"]
    assert not model.constants


@pytest.mark.parametrize("state", [0, 1])
def test_detects_a_state_detached_in_a_loop(state):
    def forward(m, x):
        states = None
        for value in x.split(1, dim=1):
            states = list(m.cell(value, states))
            h, states[state] = states[0], states[state].detach()
        return h

    assert import_model(Custom(forward, cell=nn.LSTMCell(1, 2)), torch.randn(2, 3)).detached


def test_detects_a_detached_final_state():
    module = Custom(lambda m, x: m.rnn(x)[1].detach()[-1], rnn=gru())
    assert import_model(module, torch.randn(2, 3, 1)).detached


def test_a_squeezed_result():
    _, model = import_case("ReLU on the final state, and a bare squeeze")
    assert model.output == OutputLayout((0, 1), (-1,))


def test_a_time_major_result():
    _, model = import_case("time first, with an output at each step")
    assert model.output == OutputLayout((1, 0, 2), (6, -1, 2))


def test_a_learned_state_that_is_still_zero_is_a_constant():
    module = Custom(
        lambda m, x: m.rnn(x, m.start.repeat(1, len(x), 1)),
        rnn=gru(),
        start=nn.Parameter(torch.zeros(1, 1, 4)),
    )
    model = import_model(module, torch.randn(2, 6, 1))
    assert model.constants == {"start"}


@pytest.mark.parametrize(
    ("function", "mode_dependent", "detached"),
    [
        (lambda m, x: m.fc(nn.functional.dropout(x, 0.0, m.training)), False, False),
        (lambda m, x: m.fc(nn.functional.dropout(x, 1e-9, m.training)), True, False),
        (lambda m, x: m.fc(x + torch.randn_like(x) if m.training else x), True, False),
        (lambda m, x: m.fc(x) + x[:, -1:].detach(), False, True),
    ],
)
def test_detects_mode_dependence_and_detach(function, mode_dependent, detached):
    model = import_model(Custom(function, fc=nn.Linear(6, 1)), torch.randn(2, 6))
    assert (model.mode_dependent, model.detached) == (mode_dependent, detached)


def test_a_module_may_convert_its_input():
    module = Custom(lambda m, x: m.fc(x.squeeze(2).float()), fc=nn.Linear(6, 1))
    assert import_model(module, torch.randn(2, 6, 1, dtype=torch.float64)).dtype == torch.float32


def test_imports_under_inference_mode_and_autocast():
    module = nn.Linear(6, 1)
    with torch.inference_mode(), torch.autocast("cpu"):
        assert import_model(module, torch.randn(2, 6)).dtype == torch.float32


def test_has_no_side_effects():
    def forward(m, x):
        m.draws = (random.random(), np.random.rand())
        m.states = m.rnn(m.drop(x.mul_(2)))[0]
        return m.norm(m.states[:, -1])

    module = Custom(forward, drop=nn.Dropout(), rnn=gru(), norm=nn.BatchNorm1d(4))
    module(torch.randn(4, 6, 1))
    module.rnn.eval()
    example = torch.randn(4, 6, 1)

    def snapshot():
        tensors = [example, torch.get_rng_state(), module.states, *module.state_dict().values()]
        modes = [part.training for part in module.modules()]
        generators = random.getstate(), repr(np.random.get_state(legacy=False))
        return [tensor.tolist() for tensor in tensors], modes, generators, module.draws

    before = snapshot()
    network = from_torch(module, example)
    network.weights.detach().zero_()
    assert snapshot() == before
