import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.autograd import Variable

from tests.importers import stepwise
from tests.importers.agreement import imported, kinds
from tests.importers.forecasters import Custom, cases, gru
from tsengine.engine.origin import Piece
from tsengine.importers import from_torch
from tsengine.importers.layout import OutputLayout
from tsengine.importers.torch.convert import import_model
from tsengine.layers import Weight


def import_case(name):
    case = (cases() | stepwise.cases())[name]
    return case.module, import_model(case.module, torch.randn(case.shape), case.layout)


def test_weights_refer_to_the_modules_own_tensors():
    module, model = import_case("CNN then time-major LSTM")
    assert model.blocks[0].pieces == (Piece(0, "conv.weight", 0, (3, 2, 2), (4, 1, 2)),)
    pieces = [piece for block in model.blocks for piece in block.pieces]
    own = [module.get_parameter(piece.tensor).flatten()[piece.positions()] for piece in pieces]
    weights = torch.cat(own)
    assert weights.equal(model.weights(like=weights)[0])
    assert model.computed == ()


def test_a_cell_in_a_loop_names_its_tensors_once():
    module, model = import_case("a cell on projected steps")
    names = [piece.tensor for block in model.blocks for piece in block.pieces]
    assert sorted(names) == sorted(dict(module.named_parameters()))


@pytest.mark.parametrize("state", [0, 1])
def test_a_state_detached_in_a_loop_stops_the_gradient(state):
    def forward(m, x):
        states = None
        for value in x.split(1, dim=1):
            states = list(m.cell(value, states))
            h, states[state] = states[0], states[state].detach()
        return h

    imported(Custom(forward, cell=nn.LSTMCell(1, 2)), (3,))


def test_a_variable_stops_the_gradient_only_there():
    parts = {"first": nn.Linear(6, 3), "fc": nn.Linear(3, 1)}
    imported(Custom(lambda m, x: m.fc(Variable(m.first(x))), **parts), (6,))


def test_gradients_flow_again_after_a_no_grad_in_a_custom_function():
    class Logged(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            with torch.no_grad():
                ctx.size = x.abs().sum(1)
            return x.view_as(x)

        @staticmethod
        def backward(ctx, grad):
            return grad

    imported(Custom(lambda m, x: m.fc(Logged.apply(x)), fc=nn.Linear(6, 1)), (6,))


@pytest.mark.parametrize(
    "zeros",
    [
        lambda m, size: next(m.parameters()).data.new(*size).zero_(),
        lambda m, size: Variable(torch.zeros(size).double()),
        lambda m, size: nn.Parameter(torch.zeros(size, dtype=torch.float64)),
    ],
)
def test_older_ways_to_write_a_zero_state(zeros):
    module = Custom(lambda m, x: m.rnn(x, zeros(m, (1, len(x), 4)))[0], rnn=gru())
    assert kinds(imported(module, (6, 1))) == "GRU"


def test_a_mask_that_is_cached_in_the_first_call():
    def forward(m, x):
        if m.mask is None:
            m.mask = torch.arange(6) > 1
        return m.fc(x * m.mask)

    imported(Custom(forward, fc=nn.Linear(6, 1), mask=None), (6,))


def test_a_call_that_names_the_module_as_a_global():
    scope = {"model": nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 1))}
    call = eval("lambda m, x: model(x)", scope)
    network = from_torch(scope["model"], torch.randn(4, 6), call=call)
    assert network.origin == from_torch(scope["model"], torch.randn(4, 6)).origin
    assert scope["model"][0].num_batches_tracked == 0


@pytest.mark.skipif(torch.cuda.is_available(), reason="it would move the module to the GPU")
def test_data_parallel():
    imported(nn.DataParallel(nn.Linear(6, 1)), (6,))


def test_a_squeezed_result():
    _, model = import_case("ReLU on the final state, and a bare squeeze")
    assert model.output == OutputLayout((-1,))


def test_a_time_major_result():
    _, model = import_case("time first, with an output at each step")
    assert model.output == OutputLayout((6, -1, 2), outer=6)


def test_a_learned_state_that_is_still_zero_is_trained():
    module = Custom(
        lambda m, x: m.rnn(x, m.start.repeat(1, len(x), 1))[0],
        rnn=gru(),
        start=nn.Parameter(torch.zeros(1, 1, 4)),
    )
    assert imported(module, (6, 1)).layers[0] == Weight(4)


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
