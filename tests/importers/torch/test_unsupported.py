import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.importers.convolutional import chomp
from tests.importers.forecasters import Custom, gru, last_step, lstm
from tsengine.importers import UnsupportedModel, from_torch


def recurrent(function, rnn=None, inputs=4):
    return Custom(function, rnn=rnn or gru(), fc=nn.Linear(inputs, 1))


def dense(function, inputs=6):
    return Custom(lambda m, x: function(m.fc, x[..., 0]), fc=nn.Linear(inputs, 1))


def convolutional(*parts):
    return Custom(lambda m, x: m.parts(x.mT), parts=nn.Sequential(*parts))


def looped(steps=range(6), start=0.0, between=lambda h: h, copies=1):
    def forward(m, x):
        h = torch.full((len(x), 4), start)
        for step in steps:
            h = between(m.cells[step % copies](x[:, step], h))
        return h

    cell = nn.GRUCell(1, 4)
    return Custom(forward, cells=nn.ModuleList(copy.deepcopy(cell) for _ in range(copies)))


def carries_its_state(m, x):
    out, m.hidden = m.rnn(x, getattr(m, "hidden", None))
    return m.fc(out[:, -1])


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
UNSUPPORTED = {
    "gru in self.rnn: its recurrence runs across the batch": recurrent(last_step, nn.GRU(1, 4)),
    "initial state is not zero": recurrent(starts_from_ones),
    "'hx' depends on the input": recurrent(lambda m, x: m.fc(m.rnn(x, m.rnn(x)[1])[1][0])),
    "bidirectional": recurrent(last_step, gru(units=2, bidirectional=True)),
    "proj_size": recurrent(last_step, lstm(units=5, proj_size=4)),
    "cell state": recurrent(lambda m, x: m.fc(m.rnn(x)[1][1][0]), lstm()),
    "several layers": recurrent(lambda m, x: m.fc(m.rnn(x)[1]), gru(num_layers=2)),
    "does not read all 6 steps": recurrent(lambda m, x: last_step(m, x.flip(1))),
    "picks or reorders": recurrent(lambda m, x: m.fc(m.rnn(x)[0][:, 0])),
    "input differ, so it keeps a state": recurrent(carries_its_state),
    "two calls on the same input differ": recurrent(keeps_its_level),
    "max_pool1d in self.parts.0: it has dilation=2": convolutional(nn.MaxPool1d(2, dilation=2)),
    "groups=2": convolutional(nn.Conv1d(1, 2, 1), nn.Conv1d(2, 2, 3, groups=2)),
    "count_include_pad=False": convolutional(nn.AvgPool1d(3, 1, 1, count_include_pad=False)),
    "ceil_mode=True": convolutional(nn.AvgPool1d(4, ceil_mode=True)),
    "output_size=4 does not divide": convolutional(nn.AdaptiveMaxPool1d(4)),
    "pad in self.parts.0: it has mode='replicate'": convolutional(nn.ReplicationPad1d((2, 0))),
    "value=1": convolutional(nn.ConstantPad1d(1, 1), nn.Conv1d(1, 2, 3)),
    "reads zero padding": convolutional(nn.ZeroPad1d(1), nn.MaxPool1d(2)),
    "conv1d in self.parts.2: its input is not the whole": convolutional(
        nn.Conv1d(1, 2, 3, padding=1), chomp(2), nn.Conv1d(2, 1, 2)
    ),
    "the indices of a maximum": dense(lambda fc, x: fc(x * x.max(1, keepdim=True)[1])),
    "max: it has no dim": dense(lambda fc, x: fc(x / x.max())),
    "amax: it runs over something other": recurrent(lambda m, x: m.rnn(x)[0].amax(2)),
    "cat: it joins different branches": dense(lambda fc, x: torch.cat([fc(x), x], dim=1)),
    "gru_cell in self.cells.0: its initial state is not zero": looped(start=1.0),
    "on step 5, its state is not its own": looped(steps=range(5, -1, -1)),
    "on step 2, its state is not its own": looped(steps=[0, 2, 4]),
    "on step 1, its state is not its own": looped(copies=2),
    "gru_cell in self.cells.0: on step 1": looped(between=torch.relu),
    "its output picks": looped(steps=range(5)),
    "batch's own statistics": convolutional(nn.BatchNorm1d(1, track_running_stats=False)),
    "branches on the values": dense(lambda fc, x: fc(x) if x.sum() > 0 else -fc(x)),
    "elu: this op is not supported": dense(lambda fc, x: F.elu(fc(x))),
    "both of its operands depend": dense(lambda fc, x: x * x.flip(1).sigmoid()),
    "dropout: it stays on": dense(lambda fc, x: fc(F.dropout(x, 0.1))),
    "randn: it draws random numbers": dense(lambda fc, x: fc(x) + torch.randn(1)),
    "mul: both of its operands": dense(lambda fc, x: fc(x) * x[:, -1:]),
    "add: it joins two branches": dense(lambda fc, x: fc(x) + x[:, -1]),
    "mean: it runs over something other": dense(lambda fc, x: fc(x - x.mean(0))),
    "linear in self.fc: its 3 inputs": dense(lambda fc, x: fc(x[:, :3]), inputs=3),
    "differs between sequences": dense(lambda fc, x: fc(x) + torch.arange(len(x))[:, None]),
    "gives torch.float16": dense(lambda fc, x: fc(x.half().float())),
    "in-place operation": dense(changes_a_tensor_behind_a_view),
    "returns 2 outputs": dense(lambda fc, x: (fc(x), fc(x).relu())),
    "at any batch size": dense(lambda fc, x: fc(x.view(4, 6))),
    "on a batch of 4 it differs": dense(lambda fc, x: fc(x) / len(x)),
    "on a batch of 16 it differs": dense(differs_on_large_inputs),
}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("reason", UNSUPPORTED)
def test_the_error_names_what_is_unsupported(reason):
    with pytest.raises(UnsupportedModel, match=f"cannot import Custom: .*{reason}"):
        from_torch(UNSUPPORTED[reason], torch.randn(4, 6, 1))


def test_a_forgotten_batch_first_shows_on_a_single_sequence():
    with pytest.raises(UnsupportedModel, match="across the batch"):
        from_torch(recurrent(last_step, nn.RNN(1, 4)), torch.randn(1, 6, 1))


def test_a_linear_map_along_time_is_not_mistaken_for_one_across_channels():
    module = Custom(lambda m, x: m.fc(x.mT).mT, fc=nn.Linear(6, 2))
    with pytest.raises(UnsupportedModel, match="linear"):
        from_torch(module, torch.randn(4, 6, 2))
