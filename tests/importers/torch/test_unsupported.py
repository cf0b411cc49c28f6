import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.importers.forecasters import Custom, gru, last_step
from tsengine.importers import UnsupportedModel, from_torch


def recurrent(function, rnn=None, inputs=4):
    return Custom(function, rnn=rnn or gru(), fc=nn.Linear(inputs, 1))


def dense(function, inputs=6):
    return Custom(lambda m, x: function(m.fc, x[..., 0]), fc=nn.Linear(inputs, 1))


def convolutional(*parts):
    return Custom(lambda m, x: m.parts(x.mT), parts=nn.Sequential(*parts))


def carries_its_state(m, x):
    out, m.hidden = m.rnn(x, getattr(m, "hidden", None))
    return m.fc(out[:, -1])


def keeps_its_level(m, x):
    y = last_step(m, x) + getattr(m, "level", 0.0)
    m.level = 1.0
    return y


def writes_behind_the_trace(fc, x):
    x.data.clamp_(-500, 500)
    return fc(x)


def masks_its_weight(fc, x):
    fc.weight.data = fc.weight.data.relu()
    return fc(x)


def clamps_its_bias(fc, x):
    with torch.no_grad():
        fc.bias.clamp_(min=0)
    return fc(x)


def packs_its_sequences(m, x):
    packed = nn.utils.rnn.pack_padded_sequence(x, [6] * len(x), batch_first=True)
    return m.fc(m.rnn(packed)[1][0])


def differs_on_large_inputs(fc, x):
    return fc(x if torch.is_inference_mode_enabled() else x.clamp(-500, 500))


def decodes_for_too_long(fc, x):
    y = fc(x)
    for _ in range(2100):
        y = y.sin()
    return y


# All take [batch, 6, 1].
UNSUPPORTED = {
    "gru in self.rnn: its recurrence runs across the batch": recurrent(last_step, nn.GRU(1, 4)),
    "input differ, so it keeps a state": recurrent(carries_its_state),
    "two calls on the same input differ": recurrent(keeps_its_level),
    "the indices of a maximum": dense(lambda fc, x: fc(x * x.max(1, keepdim=True)[1])),
    "max: it mixes the sequences": dense(lambda fc, x: fc(x / x.max())),
    "add: it mixes the sequences": dense(lambda fc, x: fc(x) + x[:, -1]),
    "mean: it mixes the sequences": dense(lambda fc, x: fc(x - x.mean(0))),
    "batch's own statistics": convolutional(nn.BatchNorm1d(1, track_running_stats=False)),
    "bool: it branches on the values": dense(lambda fc, x: fc(x if x.sum() > 0 else -x)),
    "tolist: it branches on the values": dense(lambda fc, x: fc(torch.tensor(x.tolist()))),
    "index: it branches on the values": dense(lambda fc, x: fc(x) * len(x[x > 1e9].view(-1, 1))),
    "dropout: its dropout stays on": dense(lambda fc, x: fc(F.dropout(x, 0.1))),
    "randn: it draws random numbers": dense(lambda fc, x: fc(x) + torch.randn(1)),
    "gather: the positions that it takes are computed": dense(
        lambda fc, x: fc(x.gather(1, (x > 0).long()))
    ),
    "differs between the sequences": dense(lambda fc, x: fc(x) + torch.arange(len(x))[:, None]),
    "a part for each sequence, in order": dense(lambda fc, x: fc(x).flip(0)),
    "does not depend on its input": dense(lambda fc, x: fc(torch.ones_like(x))),
    "gives torch.float16": dense(lambda fc, x: fc(x.half().float())),
    "returns 2 outputs": dense(lambda fc, x: (fc(x), fc(x).relu())),
    "returns a Normal, not a tensor": dense(
        lambda fc, x: torch.distributions.Normal(fc(x), 1, validate_args=False)
    ),
    "at any batch size": dense(lambda fc, x: fc(x.view(4, 6))),
    "on a batch of 4 it differs": dense(lambda fc, x: fc(x) / len(x)),
    "on a batch of 16 it differs": dense(differs_on_large_inputs),
    "clamp: it writes to memory that a detached": dense(writes_behind_the_trace),
    "it changes its parameter fc.weight": dense(masks_its_weight),
    "it changes its parameter fc.bias": dense(clamps_its_bias),
    "bool: it branches": dense(lambda fc, x: fc(x) if fc.bias < 9 else -fc(x)),
    "its sequences are packed": recurrent(packs_its_sequences),
    "more than the limit of 2,048 layers": dense(decodes_for_too_long),
}


@pytest.mark.parametrize("reason", UNSUPPORTED)
def test_the_error_names_what_is_unsupported(reason):
    with pytest.raises(UnsupportedModel, match=f"(?s)cannot import Custom: .*{reason}"):
        from_torch(UNSUPPORTED[reason], torch.randn(4, 6, 1))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / len(x),
        lambda x: x + torch.from_numpy(np.random.rand(6)).float(),
        lambda x: ((x > 0) + (x > 0.5)).float(),
    ],
)
def test_a_head_that_starts_at_zero_hides_nothing(function):
    module = dense(lambda fc, x: fc(function(x)))
    nn.init.zeros_(module.fc.weight)
    with pytest.raises(UnsupportedModel, match="differ"):
        from_torch(module, torch.randn(4, 6, 1))


def test_the_error_lists_all_that_reaches_the_forecast():
    def forward(m, x):
        m.unused = x.median()
        return m.head(m.rnn(x.sort(1).values)[0][:, -1].erf())

    head = Custom(lambda m, x: x.cumprod(1).cumprod(1))
    with pytest.raises(UnsupportedModel) as caught:
        from_torch(Custom(forward, rnn=gru(), head=head), torch.randn(4, 6, 1))
    assert str(caught.value).splitlines() == [
        "cannot import Custom: 3 things block it:",
        "- sort: this op is not supported",
        "- erf: this op is not supported",
        "- cumprod in self.head: this op is not supported",
    ]


def test_a_forgotten_batch_first_shows_on_a_single_sequence():
    with pytest.raises(UnsupportedModel, match="across the batch"):
        from_torch(recurrent(last_step, nn.RNN(1, 4)), torch.randn(1, 6, 1))
