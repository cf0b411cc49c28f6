import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.importers.forecasters import Custom, gru, last_step, lstm
from tsengine.importers import UnsupportedModel, from_torch


def recurrent(function, rnn=None, inputs=4):
    return Custom(function, rnn=rnn or gru(), fc=nn.Linear(inputs, 1))


def dense(function, inputs=6):
    return Custom(lambda m, x: function(m.fc, x[..., 0]), fc=nn.Linear(inputs, 1))


def convolutional(*parts):
    return Custom(lambda m, x: m.parts(x.mT), parts=nn.Sequential(*parts))


def starts_from_ones(m, x):
    return m.fc(m.rnn(x, torch.ones(1, len(x), 4))[1][0])


def keeps_its_level(m, x):
    y = last_step(m, x) + getattr(m, "level", 0.0)
    m.level = 1.0
    return y


def changes_a_tensor_behind_a_view(fc, x):
    newest = x[:, -1:]
    return fc(x.relu_()) + newest


def differs_on_large_inputs(fc, x):
    return fc(x if torch.compiler.is_exporting() else x.clamp(-500, 500))


# All take [batch, 6, 1].
REFUSED = {
    "gru in self.rnn: its recurrence runs across the batch": recurrent(last_step, nn.GRU(1, 4)),
    "initial state is not zero": recurrent(starts_from_ones),
    "'hx' depends on the input": recurrent(lambda m, x: m.fc(m.rnn(x, m.rnn(x)[1])[1][0])),
    "bidirectional": recurrent(last_step, gru(units=2, bidirectional=True)),
    "proj_size": recurrent(last_step, lstm(units=5, proj_size=4)),
    "cell state": recurrent(lambda m, x: m.fc(m.rnn(x)[1][1][0]), lstm()),
    "several layers": recurrent(lambda m, x: m.fc(m.rnn(x)[1]), gru(num_layers=2)),
    "does not read all 6 steps": recurrent(lambda m, x: last_step(m, x.flip(1))),
    "picks or reorders": recurrent(lambda m, x: m.fc(m.rnn(x)[0][:, 0])),
    "two calls on the same input differ": recurrent(keeps_its_level),
    "max_pool1d in self.parts.1": convolutional(nn.Conv1d(1, 2, 3), nn.MaxPool1d(2)),
    "dilation=2": convolutional(nn.Conv1d(1, 2, 2, dilation=2)),
    "stride=1, and the engine only stride=2": convolutional(nn.AvgPool1d(2, stride=1)),
    "batch's own statistics": convolutional(nn.BatchNorm1d(1, track_running_stats=False)),
    "branches on the values": dense(lambda fc, x: fc(x) if x.sum() > 0 else -fc(x)),
    "gelu": dense(lambda fc, x: F.gelu(fc(x))),
    "dropout: it stays on": dense(lambda fc, x: fc(F.dropout(x, 0.1))),
    "randn: it draws random numbers": dense(lambda fc, x: fc(x) + torch.randn(1)),
    "mul: both of its operands": dense(lambda fc, x: fc(x) * x[:, -1:]),
    "add: it joins two branches": dense(lambda fc, x: fc(x) + x[:, -1]),
    "mean: it averages something other": dense(lambda fc, x: fc(x - x.mean(0))),
    "linear in self.fc: its 3 inputs": dense(lambda fc, x: fc(x[:, :3]), inputs=3),
    "differs between sequences": dense(lambda fc, x: fc(x) + torch.arange(len(x))[:, None]),
    "gives torch.float16": dense(lambda fc, x: fc(x.half().float())),
    "in-place operation": dense(changes_a_tensor_behind_a_view),
    "returns 2 results": dense(lambda fc, x: (fc(x), fc(x).relu())),
    "at any batch size": dense(lambda fc, x: fc(x.view(4, 6))),
    "on a batch of 4 it differs": dense(lambda fc, x: fc(x) / len(x)),
    "on a batch of 16 it differs": dense(differs_on_large_inputs),
}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("reason", REFUSED)
def test_refuses_by_name(reason):
    with pytest.raises(UnsupportedModel, match=f"cannot import Custom: .*{reason}"):
        from_torch(REFUSED[reason], torch.randn(4, 6, 1))


def test_a_forgotten_batch_first_shows_on_a_single_sequence():
    with pytest.raises(UnsupportedModel, match="across the batch"):
        from_torch(recurrent(last_step, nn.RNN(1, 4)), torch.randn(1, 6, 1))


def test_a_linear_map_along_time_does_not_pass_for_one_across_channels():
    module = Custom(lambda m, x: m.fc(x.mT).mT, fc=nn.Linear(6, 2))
    with pytest.raises(UnsupportedModel, match="linear"):
        from_torch(module, torch.randn(4, 6, 2))
