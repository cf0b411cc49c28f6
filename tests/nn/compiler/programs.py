"""Random `forward` methods, as source code, and the things that may change between their calls.

Each statement reads and assigns `h`, which is [batch, STEPS, WIDTH]. Both sizes also occur as batch
sizes, so that no axis can be told by its size.
"""

import random
import textwrap

import numpy as np
import torch
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

STEPS, WIDTH = 6, 4

SUPPORTED = [
    "h = self.dense(h)",
    "h = self.along_time(h.mT).mT",
    "h = torch.relu(self.conv(functional.pad(h.mT, (2, 0)))).mT",
    "h = self.lstm(h)[0]",
    "h = self.gru(h.transpose(0, 1))[0].transpose(0, 1)",
    "h = h + self.cell(h[:, -1], h.mean(1))[:, None]",
    "h = self.norm(h) * self.gain",
    "h = (h - h.mean(1, keepdim=True).detach()) / (h.var(1, keepdim=True) + 1).sqrt()",
    "h = torch.softmax(h @ h.mT, -1) @ h",
    "h = self.dense(h.reshape(-1, WIDTH)).view(len(h), STEPS, -1)",
    "h = torch.cat([h[:, 1:], torch.zeros(len(h), 1, WIDTH, dtype=h.dtype)], 1)",
    "h = h + h.relu().max(2, keepdim=True)[0]",
    "h = functional.interpolate(h.mT[..., ::2], STEPS, mode='linear').mT",
    "h = h @ (self.dense.weight * self.gain)",
    "h = h + x",
    "extra = h[:, -1]",
    "extra = self.other(h).abs().sqrt()",
]
UNSUPPORTED = [
    "h = h.sort(1).values",
    "h = h.erf() + h.cumsum(1)",
    "h = h - h.mean(0)",
    "h = h + h.roll(3, 0)",
    "h = h + h[:3].sum(0) + h[-1]",
    "h = h * torch.arange(len(h))[:, None, None] / len(h)",
    "h = torch.where(h > 0, h, torch.maximum(h, h.flip(1)))",
    "h = self.batch_norm(h.mT).mT",
    "h = h.float().to(h.dtype).round(decimals=3) + h",
]
IN_PLACE = [
    "h = h + 1\nh.relu_()",
    "h = h * 2\nextra = h[:, 0]\nh += self.gain",
    "h = h.clone()\nh[:, 0] = self.dense(h[:, 1] + 1)",
    "v = torch.zeros_like(h)\nrest = v[:, 1:]\nv[:, :3] = h[:, 3:]\nh = v + rest.sum(1, True)",
    "v = torch.zeros(h.shape, dtype=h.dtype)\nv += self.dense(h)\nh = v",
    "h = h + 0\nwith torch.no_grad():\n    h[..., 0].zero_()",
    "self.running.mul_(0.5).add_(h.detach().mean((0, 1)))\nh = h - self.running",
]
RANDOM = [
    "h = self.dropout(h)",
    "h = functional.dropout(h.mT, 0.5, self.training).mT",
    "h = self.stacked(h)[0]",
    "h = h + torch.randn_like(h)",
    "h = h * random.random()",
    "h = h + np.random.normal()",
]
STATE = [
    "h = h * SCALE",
    "h = h * type(self).shared + self.settings['shift']",
    "self.calls += 1",
    "type(self).total += 1",
    "LOG.append(h.detach().sum())",
    "self.latest = h.detach()",
    "h = h + self.latest.mean()",
]
GRADIENTS = [
    "h = Reverse.apply(h)",
    "h = h * 1\nif h.requires_grad:\n    h.register_hook(lambda g: LOG.append(g.sum()) or g / 2)",
    "h = checkpoint(lambda v: self.dropout(self.dense(v)), h, use_reentrant=False)",
    "with torch.no_grad():\n    extra = self.dense(h)\nh = h + extra",
]
CONDITIONS = [
    "self.training",
    "self.merged",
    "len(h) == 5",
    "FLAG",
    "random.random() < 0.5",
    "torch.is_grad_enabled()",
    "h.sum() > 0",
    "type(self) is Model",
]


def _branch(condition, statement):
    return f"if {condition}:\n{textwrap.indent(statement, '    ')}"


_kinds = [SUPPORTED] * 3 + [UNSUPPORTED, IN_PLACE, RANDOM, STATE, GRADIENTS]
_simple = st.sampled_from([statement for kind in _kinds for statement in kind])
statements = _simple | _simple | st.builds(_branch, st.sampled_from(CONDITIONS), _simple)
bodies = st.lists(statements, min_size=3, max_size=7)

#: Each runs between two calls, with the module as `model`.
CHANGES = [
    "model.eval()",
    "model.train()",
    "model.dropout.p = 0.6",
    "SCALE = 0.25",
    "FLAG = not FLAG",
    "type(model).shared = 3.0",
    "model.settings['shift'] += 1",
    "model.gain.data.mul_(-2)",
    "model.dense.weight.data = model.dense.weight.data.T",
    "model.dense.requires_grad_(not model.dense.weight.requires_grad)",
    "model.norm = nn.Tanh()",
    "model.dense.register_forward_hook(lambda part, args, y: LOG.append(y.sum()) or y + 1)",
    "model.lstm.register_forward_pre_hook(lambda part, args: -args[0])",
    "model.norm.forward = torch.sin",
]


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, h):
        return h.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense, self.other = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 2)
        self.along_time, self.conv = nn.Linear(STEPS, STEPS), nn.Conv1d(WIDTH, WIDTH, 3)
        self.lstm, self.gru = nn.LSTM(WIDTH, WIDTH, batch_first=True), nn.GRU(WIDTH, WIDTH)
        self.stacked = nn.GRU(WIDTH, WIDTH, 2, dropout=0.3, batch_first=True)
        self.cell, self.dropout = nn.GRUCell(WIDTH, WIDTH), nn.Dropout(0.3)
        self.norm, self.batch_norm = nn.LayerNorm(WIDTH), nn.BatchNorm1d(WIDTH)
        self.gain = nn.Parameter(torch.randn(WIDTH))
        self.register_buffer("running", torch.zeros(WIDTH))
        self.settings, self.calls, self.merged = {"shift": 0.5}, 0, False
        self.latest = torch.zeros(1)

    def train(self, mode=True):
        """As a LoRA layer does."""
        self.merged = not mode
        return super().train(mode)


def scope_of(body):
    """The globals of a new file that defines `Model`."""
    lines = "\n".join(["h, extra = x, None", *body, "return h, extra"])
    source = "class Model(Layers):\n    shared, total = 0.5, 0\n    def forward(self, x):\n"
    scope = {"SCALE": 2.0, "FLAG": False, "LOG": [], "__name__": "forecaster"}
    scope |= {"torch": torch, "nn": nn, "functional": functional, "random": random, "np": np}
    scope |= {"Layers": Layers, "Reverse": Reverse, "checkpoint": checkpoint}
    scope |= {"STEPS": STEPS, "WIDTH": WIDTH}
    exec(source + textwrap.indent(lines, " " * 8), scope)
    return scope
