from typing import Literal

import torch
from torch import Tensor, nn

from tsengine.layers.limits import check_choice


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
