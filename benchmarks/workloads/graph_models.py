"""Forecasters that are not chains, as people write them. Each reads [batch, window, channels]."""

import torch
from torch import Tensor, nn


class NLinear(nn.Module):
    """A linear map along time, of the window less its last value."""

    def __init__(self, window: int) -> None:
        super().__init__()
        self.linear = nn.Linear(window, 1)

    def forward(self, x: Tensor) -> Tensor:
        last = x[:, -1:, :]
        return self.linear((x - last).permute(0, 2, 1)).permute(0, 2, 1) + last


class RevINLinear(nn.Module):
    """A linear map along time, inside reversible instance normalisation with a learned affine."""

    def __init__(self, window: int, channels: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.empty(channels).uniform_(0.8, 1.2))  # as after training
        self.shift = nn.Parameter(torch.empty(channels).uniform_(-0.1, 0.1))
        self.linear = nn.Linear(window, 1)

    def forward(self, x: Tensor) -> Tensor:
        mean = x.mean(1, keepdim=True)
        std = torch.sqrt(x.var(1, keepdim=True, unbiased=False) + 1e-5)
        x = (x - mean) / std * self.gain + self.shift
        y = self.linear(x.transpose(1, 2)).transpose(1, 2)
        return (y - self.shift) / self.gain * std + mean


class EncoderDecoder(nn.Module):
    """The decoder starts from the encoder's state, and reads the last value."""

    def __init__(self, units: int) -> None:
        super().__init__()
        self.encoder = nn.LSTM(1, units, batch_first=True)
        self.decoder = nn.LSTM(1, units, batch_first=True)
        self.head = nn.Linear(units, 1)

    def forward(self, x: Tensor) -> Tensor:
        _, state = self.encoder(x)
        decoded, _ = self.decoder(x[:, -1:], state)
        return self.head(decoded[:, 0])


class BidirectionalGRU(nn.Module):
    """A head on the final states of both directions."""

    def __init__(self, units: int) -> None:
        super().__init__()
        self.gru = nn.GRU(1, units, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * units, 1)

    def forward(self, x: Tensor) -> Tensor:
        _, h = self.gru(x)
        return self.head(torch.cat([h[0], h[1]], dim=1))


class AttentionLSTM(nn.Module):
    """The last state attends to all the states, by dot products."""

    def __init__(self, units: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(1, units, batch_first=True)
        self.query = nn.Linear(units, units)
        self.head = nn.Linear(2 * units, 1)

    def forward(self, x: Tensor) -> Tensor:
        states, _ = self.lstm(x)
        last = states[:, -1]
        scores = torch.bmm(states, self.query(last).unsqueeze(2))
        context = (torch.softmax(scores, dim=1) * states).sum(1)
        return self.head(torch.cat([context, last], dim=1))


class MixerBlock(nn.Module):
    """A residual layer along time, then a residual MLP along the channels."""

    def __init__(self, window: int, channels: int, units: int) -> None:
        super().__init__()
        self.time = nn.Sequential(nn.Linear(window, window), nn.ReLU())
        self.channels = nn.Sequential(
            nn.Linear(channels, units), nn.ReLU(), nn.Linear(units, channels)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.time(x.transpose(1, 2)).transpose(1, 2)
        return x + self.channels(x)


class Mixer(nn.Module):
    def __init__(self, window: int, channels: int, units: int, blocks: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(MixerBlock(window, channels, units) for _ in range(blocks)))
        self.head = nn.Linear(window, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.blocks(x).transpose(1, 2)).transpose(1, 2)
