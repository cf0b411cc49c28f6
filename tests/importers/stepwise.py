"""Forecasters that handle their own state, or loop over time in Python."""

import torch
from torch import nn

from tests.importers.forecasters import Case, Custom, gru, lstm


def resets_a_kept_state(m, x):
    m.hidden = (torch.zeros(1, len(x), 4), torch.zeros(1, len(x), 4))
    _, m.hidden = m.rnn(x, m.hidden)
    return m.fc(m.hidden[0].view(-1, 4)).view_as(x[:, -1])


def stacked_cells(m, x):
    h = c = torch.zeros(len(x), 4)
    upper, outputs = None, []
    for value in x.split(1, dim=1):
        h, c = m.lower(value, (h, c))
        upper = m.upper(h, upper)
        outputs.append(m.fc(upper))
    return torch.cat(outputs, dim=1)


def cell_on_projected_steps(m, x):
    h = x.new_zeros(len(x), 4)
    for step in range(x.size(1)):
        h = m.cell(m.embed(x[:, step]).tanh(), h)
    return m.fc(h)


def head_in_a_loop(m, x):
    out, _ = m.rnn(x)
    return torch.stack([m.fc(out[:, step]) for step in range(out.size(1))], dim=1)


def cases():
    linear = nn.Linear
    return {
        "a kept state that each call resets": Case(
            Custom(resets_a_kept_state, rnn=lstm(), fc=linear(4, 1), hidden=(torch.ones(1),) * 2),
            (4, 6, 1),
            "LSTM Last Dense",
        ),
        "stacked cells in a loop": Case(
            Custom(stacked_cells, lower=nn.LSTMCell(1, 4), upper=nn.GRUCell(4, 3), fc=linear(3, 1)),
            (4, 5),
            "LSTM GRU Dense",
        ),
        "a cell on projected steps": Case(
            Custom(
                cell_on_projected_steps,
                embed=linear(2, 3),
                cell=nn.RNNCell(3, 4, bias=False, nonlinearity="relu"),
                fc=linear(4, 2),
            ),
            (4, 5, 2),
            "Dense RNN Last Dense",
        ),
        "a head in a loop": Case(
            Custom(head_in_a_loop, rnn=gru(), fc=linear(4, 1)), (4, 5, 1), "GRU Dense"
        ),
    }
