"""Five small example forecasters, as plain torch modules."""

from typing import Literal

import torch
from torch import Tensor, nn

from tsengine.errors import check_choice, check_int
from tsengine.layers import Graph, Conv1d

__all__ = ["MarkovMLP", "SalesRNN", "SunspotCNN", "SymbolRNN", "TemperatureMLP"]

_CELLS = {"rnn": nn.RNN, "gru": nn.GRU, "lstm": nn.LSTM}
_CONVOLUTIONS = (Conv1d(32, 3, "relu", padding=1, pool=3), Conv1d(64, 2, "relu", padding=1, pool=3))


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
