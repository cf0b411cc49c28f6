"""Small forecasters as plain torch modules: three published architectures, and five examples."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from tsengine.errors import check_choice, check_int
from tsengine.layers import Conv1d, Graph

__all__ = [
    "NBEATS",
    "TCN",
    "DLinear",
    "MarkovMLP",
    "SalesRNN",
    "SunspotCNN",
    "SymbolRNN",
    "TemperatureMLP",
]

_CELLS = {"rnn": nn.RNN, "gru": nn.GRU, "lstm": nn.LSTM}
_CONVOLUTIONS = (Conv1d(32, 3, "relu", padding=1, pool=3), Conv1d(64, 2, "relu", padding=1, pool=3))


class DLinear(nn.Module):
    """DLinear (Zeng et al., 2023): [batch, window, channels] -> [batch, horizon, channels].

    A moving average of `kernel` steps, which repeats the values at the edges, splits the window
    into a trend and a remainder. Each has a linear map along time, which all channels share.

    >>> DLinear(96, horizon=24)(torch.zeros(32, 96, 7)).shape
    torch.Size([32, 24, 7])
    """

    def __init__(self, window: int = 96, horizon: int = 1, kernel: int = 25) -> None:
        super().__init__()
        _check_sizes(window=window, horizon=horizon, kernel=kernel)
        self.kernel = kernel
        self.trend = nn.Linear(window, horizon)
        self.remainder = nn.Linear(window, horizon)

    def forward(self, x: Tensor) -> Tensor:
        x = x.transpose(1, 2)
        padded = functional.pad(x, (self.kernel // 2, (self.kernel - 1) // 2), "replicate")
        trend = functional.avg_pool1d(padded, self.kernel, stride=1)
        y: Tensor = self.trend(trend) + self.remainder(x - trend)
        return y.transpose(1, 2)


class TCN(nn.Module):
    """A temporal convolutional network (Bai et al., 2018), with a linear head on its last step:
    [batch, window, channels] -> [batch, horizon].

    Each of `blocks` residual blocks has two causal convolutions, at dilations 1, 2, 4 and so on.
    The head sees the last `1 + 2 * (kernel - 1) * (2**blocks - 1)` steps, 61 by default. The
    paper's dropout and weight normalisation are left out.

    >>> TCN(channels=3, horizon=24)(torch.zeros(32, 96, 3)).shape
    torch.Size([32, 24])
    """

    def __init__(
        self,
        channels: int = 1,
        horizon: int = 1,
        filters: int = 16,
        kernel: int = 3,
        blocks: int = 4,
    ) -> None:
        super().__init__()
        _check_sizes(
            channels=channels, horizon=horizon, filters=filters, kernel=kernel, blocks=blocks
        )
        self.blocks = nn.Sequential()
        for n in range(blocks):
            self.blocks.append(_ResidualBlock(filters if n else channels, filters, kernel, 2**n))
        self.head = nn.Linear(filters, horizon)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.head(self.blocks(x.transpose(1, 2))[:, :, -1])
        return y


class _ResidualBlock(nn.Module):
    """[batch, channels, steps] -> [batch, filters, steps]."""

    def __init__(self, channels: int, filters: int, kernel: int, dilation: int) -> None:
        super().__init__()
        self.padding = ((kernel - 1) * dilation, 0)
        self.first = nn.Conv1d(channels, filters, kernel, dilation=dilation)
        self.second = nn.Conv1d(filters, filters, kernel, dilation=dilation)
        self.skip = nn.Identity() if channels == filters else nn.Conv1d(channels, filters, 1)

    def forward(self, x: Tensor) -> Tensor:
        y = self.first(functional.pad(x, self.padding)).relu()
        y = self.second(functional.pad(y, self.padding)).relu()
        return torch.relu(y + self.skip(x))


class NBEATS(nn.Module):
    """The generic N-BEATS (Oreshkin et al., 2020): [batch, window] -> [batch, horizon].

    Each of `blocks` has `depth` layers of `units`. It adds its part to the forecast, and takes its
    backcast off the window that the next block reads. A block's coefficients and its learned basis
    are both linear, so they are one layer here.

    >>> NBEATS(48, horizon=24)(torch.zeros(32, 48)).shape
    torch.Size([32, 24])
    """

    def __init__(
        self, window: int = 48, horizon: int = 1, blocks: int = 3, depth: int = 2, units: int = 64
    ) -> None:
        super().__init__()
        _check_sizes(window=window, horizon=horizon, blocks=blocks, depth=depth, units=units)
        self.blocks = nn.ModuleList(_mlp(window, units, depth) for _ in range(blocks))
        self.backcasts = nn.ModuleList(nn.Linear(units, window) for _ in range(blocks - 1))
        self.forecasts = nn.ModuleList(nn.Linear(units, horizon) for _ in range(blocks))

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.blocks[0](x)
        y: Tensor = self.forecasts[0](hidden)
        for n, backcast in enumerate(self.backcasts, 1):
            x = x - backcast(hidden)
            hidden = self.blocks[n](x)
            y = y + self.forecasts[n](hidden)
        return y


def _mlp(inputs: int, units: int, depth: int) -> nn.Sequential:
    layers = nn.Sequential()
    for n in range(depth):
        layers.append(nn.Linear(units if n else inputs, units)).append(nn.ReLU())
    return layers


def _check_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        check_int(name, size, 1)


class MarkovMLP(nn.Module):
    """The next value from a few lags: [batch, window] -> [batch, 1], with 61 parameters.

    >>> MarkovMLP()(torch.zeros(32, 4)).shape
    torch.Size([32, 1])
    """

    def __init__(self, window: int = 4, units: int = 10) -> None:
        super().__init__()
        self.hidden = nn.Linear(window, units)
        self.head = nn.Linear(units, 1)
        nn.init.xavier_uniform_(self.hidden.weight)
        nn.init.xavier_uniform_(self.head.weight)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.head(self.hidden(x).relu())
        return y


class TemperatureMLP(nn.Module):
    """Tabular regression: [batch, features] -> [batch, 1], with 2,049 parameters.

    With "relu" it is float64 and initialised from N(0, 1). With "sigmoid" it has torch's defaults.
    """

    def __init__(
        self, activation: Literal["relu", "sigmoid"] = "relu", features: int = 14, units: int = 128
    ) -> None:
        super().__init__()
        check_choice("activation", activation, ("relu", "sigmoid"))
        self.hidden = nn.Linear(features, units)
        self.activation = nn.ReLU() if activation == "relu" else nn.Sigmoid()
        self.head = nn.Linear(units, 1)
        if activation == "relu":
            self.to(torch.float64)
            for parameter in self.parameters():
                nn.init.normal_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.head(self.activation(self.hidden(x)))
        return y


class SunspotCNN(nn.Module):
    """Two pooled convolutions and two linear layers, in float64: [batch, 1, window] -> [batch, 1].

    It has 6,401 parameters at the default window, all initialised from N(0, 0.01²).
    """

    def __init__(self, window: int = 6) -> None:
        super().__init__()
        graph = Graph(check_int("window", window, 6), 1, _CONVOLUTIONS)
        graph.warn_of_unused_steps()
        self.features = nn.Sequential(
            nn.Conv1d(1, 32, kernel_size=3, padding=1),
            nn.ReLU(),
            nn.AvgPool1d(3),
            nn.Conv1d(32, 64, kernel_size=2, padding=1),
            nn.ReLU(),
            nn.AvgPool1d(3),
        )
        self.head = nn.Sequential(nn.Linear(graph.output.size, 32), nn.Linear(32, 1))
        self.to(torch.float64)
        for parameter in self.parameters():
            nn.init.normal_(parameter, std=0.01)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.head(self.features(x).flatten(1))
        return y


class SalesRNN(nn.Module):
    """Keras's `SimpleRNN(8, "relu")` and `Dense(1)`: [batch, window, 1] -> [batch, 1].

    It has 89 parameters, initialised as in Keras.
    """

    def __init__(self, units: int = 8) -> None:
        super().__init__()
        self.rnn = nn.RNN(1, units, nonlinearity="relu", batch_first=True)
        self.head = nn.Linear(units, 1)

        # Keras has one bias. With torch's second, their sum would train at twice the rate.
        del self.rnn.bias_hh_l0
        self.rnn.register_buffer("bias_hh_l0", torch.zeros(units))

        nn.init.xavier_uniform_(self.rnn.get_parameter("weight_ih_l0"))
        nn.init.orthogonal_(self.rnn.get_parameter("weight_hh_l0"))
        nn.init.zeros_(self.rnn.get_parameter("bias_ih_l0"))
        nn.init.xavier_uniform_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, x: Tensor) -> Tensor:
        states, _ = self.rnn(x)
        y: Tensor = self.head(states[:, -1])
        return y


class SymbolRNN(nn.Module):
    """Logits for the next of two symbols, at every step: [batch, steps, 1] -> [batch, steps, 2].

    It has 4,418 parameters with one "rnn" layer.
    """

    def __init__(
        self, cell: Literal["rnn", "gru", "lstm"] = "rnn", num_layers: int = 1, units: int = 64
    ) -> None:
        super().__init__()
        check_choice("cell", cell, _CELLS)
        self.rnn = _CELLS[cell](1, units, num_layers, batch_first=True)
        self.head = nn.Linear(units, 2)

    def forward(self, x: Tensor) -> Tensor:
        states, _ = self.rnn(x)
        scores: Tensor = self.head(states)
        return scores
