import torch
from torch import Tensor, nn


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
