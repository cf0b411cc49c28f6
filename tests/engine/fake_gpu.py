"""Lets `device="cuda"` run anywhere: its chunks are real, and the C++ kernels run on copies."""

import threading
from contextlib import nullcontext

import torch

from tsengine.engine import transfers


class FakeGpu(transfers.Transfers):
    def __init__(self, monkeypatch):
        self.device, self.lock = torch.device("cpu"), threading.RLock()
        self.sent, self.events = [], []
        monkeypatch.setattr(transfers, "_transfers", lambda device: self)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(torch.cuda, "device", nullcontext)

    @property
    def chunks(self):
        return self.events.count("started")

    def _send(self, values):
        self.sent.append(tuple(values.shape))
        return torch.empty(values.shape, dtype=values.dtype, device=self.device).copy_(values)

    def download(self, values, out):
        assert values.device == self.device
        assert values.shape == out.shape
        self.events.append("started")
        return lambda: (self.events.append("finished"), values.is_meta or out.copy_(values))
