"""Forecasters that are not chains, and the layers that they become."""

from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tsengine as te
from tests.importers.agreement import assert_close, imported, kinds
from tests.importers.forecasters import Custom, gru, lstm, parameter
from tsengine.importers.aten_ops import recurrent


def decomposed(m, x):
    edges = [x[:, :1].repeat(1, 1, 1), x, x[:, -1:]]
    trend = F.avg_pool1d(torch.cat(edges, 1).mT, 3, 1)
    return (m.season(x.mT - trend) + m.trend(trend)).mT


def relative_to_the_last_value(m, x):
    last = x[:, -1:].detach()
    return m.fc((x - last).mT).mT + last


def residual_block(m, x):
    x = x.mT
    y = m.conv(x)[..., :-2].relu()
    return m.fc((y + x).relu()[..., -1])


def encoder_decoder(m, x):
    (_, state), y, steps = m.encoder(x), x[:, -1:], []
    for _ in range(2):
        out, state = m.decoder(y, state)
        steps.append(y := m.fc(out))
    return torch.cat(steps, 1)


def backwards_in_a_loop(m, x):
    h = m.start.expand(len(x), -1)
    for step in reversed(range(6)):
        h = m.cell(x[:, step], h)
    return h[:, :2]


def channels_in_the_batch(m, x):
    signals = x.mT.reshape(-1, 1, 6)
    return m.fc(m.rnn(m.conv(signals).mT)[1][0]).view(len(x), 2, 3).mT


def tied_autoencoder(m, x):
    return F.linear(m.fc(x[:, -1]).tanh(), m.fc.weight.T)


linear = nn.Linear
MODELS = {
    "Pad AvgPool Subtract Transpose Dense Transpose Dense Add Flatten": lambda: Custom(
        decomposed, season=linear(6, 6), trend=linear(6, 6)
    ),
    "Last Detach Subtract Transpose Dense Reshape Add Flatten": lambda: Custom(
        relative_to_the_last_value, fc=linear(6, 6)
    ),
    "Transpose Dense Add Flatten": lambda: Custom(lambda m, x: x + m.fc(x.mT).mT, fc=linear(6, 6)),
    "Conv1d Last Last Add Activate Dense": lambda: Custom(
        residual_block, conv=nn.Conv1d(2, 2, 3, padding=2), fc=linear(2, 2)
    ),
    "GRU Slice Dense Flatten": lambda: Custom(
        lambda m, x: m.fc(m.rnn(x)[0][:, :3]), rnn=gru(2), fc=linear(4, 2)
    ),
    "GRU Last Repeat GRU Dense Flatten": lambda: Custom(
        lambda m, x: m.fc(m.decoder(m.encoder(x)[0][:, -1:].expand(-1, 6, -1))[0]),
        encoder=gru(2),
        decoder=gru(4),
        fc=linear(4, 2),
    ),
    "LSTM Slice Gather Last LSTM Gather Dense Reshape Last LSTM Last Dense Concatenate": lambda: (
        Custom(encoder_decoder, encoder=lstm(2), decoder=lstm(2), fc=linear(4, 2))
    ),
    "Slice Weight GRU Last Slice": lambda: Custom(
        backwards_in_a_loop, cell=nn.GRUCell(2, 3), start=parameter(3)
    ),
    "Gather Conv1d Slice GRU Slice GRU Gather Dense Flatten": lambda: Custom(
        channels_in_the_batch, conv=nn.Conv1d(1, 2, 3, 2, 1), rnn=gru(2), fc=linear(4, 3)
    ),
    "Last Weight MatMul Weight Add Activate Transpose MatMul": lambda: Custom(
        tied_autoencoder, fc=linear(2, 3)
    ),
}


@pytest.mark.parametrize("layers", MODELS)
def test_becomes_these_layers_and_rolls_out(layers):
    module = MODELS[layers]()
    network = imported(module, (6, 2))
    assert kinds(network) == layers
    series = torch.randn(3, 6, 2, dtype=torch.float64)
    with torch.no_grad():
        forecasts = te.rollout(network, series, 7)
        while series.shape[1] < 13:
            series = torch.cat([series, module(series[:, -6:]).reshape(3, -1, 2)], 1)
    assert_close(forecasts, series[:, 6:13])


def test_a_step_wise_graph_carries_its_state():
    def forward(m, x):
        out = m.rnn(torch.cat([x, x[..., 1:].sin()], 2))[0]
        return m.fc(m.norm(out * m.gain + m.skip(x)))

    parts = {"rnn": gru(3), "norm": nn.LayerNorm(4), "skip": linear(2, 4), "fc": linear(4, 2)}
    module = Custom(forward, gain=parameter(4), **parts)
    network, series = imported(module, (6, 2)), torch.randn(3, 9, 2, dtype=torch.float64)
    forecasts = te.rollout(network, series, 3, state="carry")
    for _ in range(3):
        series = torch.cat([series, module(series)[:, -1:]], 1)
    assert_close(forecasts, series[:, 9:])


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_many_signals_are_rows_and_not_copies(kind, monkeypatch):
    monkeypatch.setattr(recurrent, "_MOST_COPIES", 2)
    module = Custom(
        lambda m, x: m.rnn(x.mT.reshape(-1, 4, 1))[0][:, -1].reshape(len(x), -1),
        rnn=kind(1, 2, batch_first=True),
    )
    assert kind.__name__ not in kinds(imported(module, (4, 3)))


def test_a_long_loop_is_one_layer():
    def forward(m, x):
        state = None
        for value in x.unbind(1):
            state = m.cell(value, state)
        return state[0] + state[1]

    network = te.from_torch(Custom(forward, cell=nn.LSTMCell(1, 2)), torch.randn(2, 200, 1))
    assert kinds(network) == "LSTM Gather Last Add"


@dataclass
class Result:
    forecast: torch.Tensor
    loss: torch.Tensor


class TakesADict(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.fc = gru(3), linear(4 + 2, 1)

    def forward(self, batch, scale):
        past, ahead = batch["past"], batch["ahead"]
        state = self.rnn(past)[0][:, -1:].expand(len(past), ahead.shape[1], -1)
        y = self.fc(torch.cat([state, ahead], 2)) * scale
        return Result(y, y.sort(0).values.median())  # the loss blocks nothing


@pytest.mark.parametrize("scaler", [None, ([1.0, 2.0, 3.0], [2.0, 4.0, 0.5])])
def test_known_inputs_as_an_argument_of_their_own(scaler):
    def call(m, x, future):
        return m({"past": x, "ahead": future}, scale=2).forecast

    module, roles = TakesADict().double(), ["future", "target", "future"]
    series = torch.randn(4, 12, 3, dtype=torch.float64)
    example = (series[:, :6], series[:, 6:8, ::2])
    network = te.from_torch(module, example, call=call, roles=roles, scaler=scaler)
    assert network.future_steps == 2
    forecasts = te.rollout(network, series[:, :6], 6, future=series[:, 6:, ::2])
    center, scale = torch.tensor(scaler or ([0] * 3, [1] * 3))
    scaled = (series - center) / scale
    with torch.no_grad():
        for t in (6, 8, 10):
            scaled[:, t : t + 2, 1:2] = call(
                module, scaled[:, t - 6 : t], scaled[:, t : t + 2, ::2]
            )
    assert_close(forecasts, (scaled * scale + center)[:, 6:, 1:2])


@pytest.mark.parametrize(
    ("future", "roles", "message"),
    [
        (torch.ones(4, 2, 2), None, "roles must name each"),
        (torch.ones(4, 2, 2), ["target", "past", "future"], "must hold 1 known channel"),
        (torch.ones(3, 2, 2), ["target", "future", "future"], "for 4 sequences"),
    ],
)
def test_the_future_must_match_the_roles(future, roles, message):
    with pytest.raises(te.InputError, match=message):
        te.from_torch(TakesADict(), (torch.ones(4, 6, 3), future), roles=roles)


def test_a_call_that_closes_over_the_module_reaches_its_copy():
    module = nn.Sequential(linear(6, 3), nn.Dropout(), linear(3, 1))
    network = te.from_torch(module, torch.randn(2, 6), call=lambda _, x: module(x))
    assert network.architecture.graph.fixed_count == 0
    assert module.training


def test_classes_are_looked_up():
    def forward(m, x):
        return m.fc(torch.cat([x[..., :1], m.weekday(x[..., 1].long())], 2).flatten(1))

    module = Custom(forward, weekday=nn.Embedding(7, 3), fc=linear(24, 1))
    x = torch.stack([torch.randn(4, 6), torch.randint(7, (4, 6))], 2)
    network = te.from_torch(module, x, roles=["target", "future"])
    assert "Embedding" in kinds(network)
    torch.testing.assert_close(network(x), module(x))


def test_a_mask_of_infinities_trains_and_saves(tmp_path):
    module = Custom(
        lambda m, x: m.attend(x, x, x, attn_mask=m.mask)[0][:, -2:],
        attend=nn.MultiheadAttention(2, 1, batch_first=True),
    )
    module.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(6))
    x = torch.randn(4, 6, 2)
    te.train(te.from_torch(module, x), torch.rand(2, 20, 2), epochs=1).network.save(
        tmp_path / "net"
    )
    network = te.load(tmp_path / "net")
    network.copy_to(module)
    torch.testing.assert_close(network(x), module(x).flatten(1))


def test_roles_tell_the_layout():
    module, x = Custom(lambda m, x: m.fc(x)[:, 0], fc=linear(6, 1)), torch.randn(4, 2, 6)
    network = te.from_torch(module, x, roles=["target", "past"])
    torch.testing.assert_close(network(x.mT), module(x))


def test_a_convolution_of_size_one_across_channels_does_not_tell_the_layout():
    module = Custom(
        lambda m, x: m.mix(m.embed(x.mT).mT), embed=linear(6, 4), mix=nn.Conv1d(4, 3, 1)
    )
    assert imported(module, (6, 2)).window == 6


def test_modules_with_other_constants_stack():
    x = torch.randn(2, 6)
    modules = [Custom(lambda m, x: m.fc(x - m.level), fc=linear(6, 1), level=v) for v in (2.0, 5.0)]
    fleet = te.stack(te.from_torch(module, x) for module in modules)
    torch.testing.assert_close(
        fleet(x), torch.stack([m(row) for m, row in zip(modules, x, strict=True)])
    )
