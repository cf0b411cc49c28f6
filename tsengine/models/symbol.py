from typing import Literal

from torch import Tensor, nn

from tsengine.layers.limits import check_choice

_CELLS = {"rnn": nn.RNN, "gru": nn.GRU, "lstm": nn.LSTM}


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
