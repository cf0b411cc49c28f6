"""An index for each storage that a trace follows, so that views and in-place writes just work."""

from collections import defaultdict

import torch
from torch import Tensor

from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.trace.index import compact, literal


def address(tensor: Tensor) -> int | None:
    """Of its storage."""
    is_plain = tensor.layout is torch.strided and tensor.numel() > 0
    return tensor.untyped_storage().data_ptr() if is_plain else None


def overlap(a: Tensor, b: Tensor) -> bool:
    """Whether the spans of memory meet, from each tensor's first value to its last."""

    def end(x: Tensor) -> int:
        last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
        return x.data_ptr() + (last + 1) * x.element_size()

    return a.data_ptr() < end(b) and b.data_ptr() < end(a)


class ShadowMemory:
    def __init__(self) -> None:
        # Each index is kept with a tensor on its storage, whose address is then never reused.
        self._shadows: dict[int | None, tuple[Tensor, Tensor]] = {}
        self._aliases: dict[int | None, list[tuple[Tensor, Tensor, Tensor]]] = defaultdict(list)

    def __contains__(self, tensor: Tensor) -> bool:
        return address(tensor) in self._shadows

    def read(self, tensor: Tensor) -> Tensor:
        """The tensor's index. If the trace follows it, that is a view which a write changes, and
        which leaves out a lazy conjugation or negation."""
        if tensor.layout is not torch.strided:
            raise UnsupportedModel("it reads a sparse tensor")
        if tensor not in self:
            return literal(tensor)
        real, (shadow, _) = _real(tensor), self._shadows[address(tensor)]
        view = shadow.as_strided(real.shape, real.stride(), real.storage_offset())
        return torch.view_as_complex(view) if tensor.is_complex() else view

    def follow(self, tensor: Tensor) -> None:
        """Before a write to a part of a constant, the rest of which stays as it is."""
        if tensor not in self and address(tensor):
            whole = _real(tensor).as_strided((_capacity(tensor),), (1,), 0)
            self._shadows[address(tensor)] = literal(whole), whole

    def write(self, tensor: Tensor, index: Tensor) -> None:
        if not address(tensor):
            return
        if tensor not in self:
            shadow = torch.zeros(_capacity(tensor), dtype=torch.float64, device="cpu")
            self._shadows[address(tensor)] = shadow, tensor.detach()
        self.read(tensor).copy_(index.clone())

    def link(self, original: Tensor, copy: Tensor) -> None:
        """In the model the two share their memory. The trace keeps them apart, since their
        gradients differ, so a write to one leaves the other out of date."""
        for one, other in ((original, copy), (copy, original)):
            self._aliases[address(one)].append((one, self.read(one).clone(), compact(other)))

    def outdated_by(self, written: Tensor) -> list[Tensor]:
        aliases = self._aliases[address(written)]
        return [other for one, before, other in aliases if not self.read(one).equal(before)]


def _real(tensor: Tensor) -> Tensor:
    stored = tensor.conj() if tensor.is_conj() else tensor
    return torch.view_as_real(stored) if stored.is_complex() else stored


def _capacity(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // _real(tensor).element_size()
