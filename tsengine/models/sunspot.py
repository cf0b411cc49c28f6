import torch
from torch import Tensor, nn

from tsengine.layers import Chain, Conv1d
from tsengine.layers.limits import check_int

_CONVOLUTIONS = (Conv1d(32, 3, "relu", padding=1, pool=3), Conv1d(64, 2, "relu", padding=1, pool=3))


class SunspotCNN(nn.Module):
    """Two pooled convolutions and two linear layers, in float64: [batch, 1, window] -> [batch, 1].

    It has 6,401 parameters at the default window, all initialised from N(0, 0.01²).
    """

    def __init__(self, window: int = 6) -> None:
        super().__init__()
        chain = Chain(check_int("window", window, 6), 1, _CONVOLUTIONS)
        chain.warn_of_unused_steps()
        self.features = nn.Sequential(
            nn.Conv1d(1, 32, kernel_size=3, padding=1),
            nn.ReLU(),
            nn.AvgPool1d(3),
            nn.Conv1d(32, 64, kernel_size=2, padding=1),
            nn.ReLU(),
            nn.AvgPool1d(3),
        )
        self.head = nn.Sequential(nn.Linear(chain.output.size, 32), nn.Linear(32, 1))
        self.to(torch.float64)
        for parameter in self.parameters():
            nn.init.normal_(parameter, std=0.01)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.head(self.features(x).flatten(1))
        return y
