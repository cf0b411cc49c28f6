from torch import Tensor, nn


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
