"""An accelerated module as a network, for a rollout, on the module's present weights.

An import takes far longer than a rollout, so it is kept for as long as a trial call of the module
makes the same ops with the same arguments.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import chain
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from tsengine.backends.torch_private import forward_hooks
from tsengine.engine import Network
from tsengine.engine.origin import Origin, flat_parts, torch_tensors
from tsengine.errors import prefixed
from tsengine.importers import UnsupportedModel, from_torch
from tsengine.importers.layout import Layout
from tsengine.importers.torch.convert import EXAMPLE_ROWS
from tsengine.importers.torch.fingerprint import fingerprint, has_own_backward
from tsengine.importers.trace.index import BATCH
from tsengine.layers.architecture import Role


@dataclass(eq=False)
class LiveImport:
    """A copy holds only the fields, and imports anew."""

    module: nn.Module
    rows: Tensor | None  # the example's first, or None where that is anything but one tensor
    batch: int  # of the whole example
    layout: Layout | None
    roles: Sequence[Role] | None

    def __post_init__(self) -> None:
        self._kept: tuple[object, _Import] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return LiveImport, tuple(getattr(self, field.name) for field in fields(self))

    def example(self, batch: int) -> Tensor | None:
        """So many rows, on the dtype and device to which the module has been moved."""
        if self.rows is None:
            return None
        tensors = chain(self.module.parameters(), self.module.buffers())
        like = next((tensor for tensor in tensors if tensor.is_floating_point()), self.rows)
        rows = self.rows.to(like.device, like.dtype if self.rows.is_floating_point() else None)
        if rows.dim() == 0:
            return rows
        picks = torch.arange(batch, device=rows.device)
        return rows.index_select(axis := int(self.layout == "TBC"), picks % rows.shape[axis])

    def network(self) -> Network:
        name = type(self.module).__name__
        if (probe := self.example(BATCH)) is None:
            raise UnsupportedModel(f"cannot import {name}: the example is not one tensor")
        _refuse_users_hooks(self.module)
        # This may be inside a checkpointed call, which would count the tensors saved here.
        with saved_tensors_hooks(Tensor.detach, Tensor.detach):
            with prefixed(f"cannot import {name}", UnsupportedModel):
                ops = fingerprint(self.module, probe)
            kept = self._kept
            if kept is None or kept[0] != ops or not kept[1].holds(self.module):
                with torch.inference_mode(False):
                    example = cast(Tensor, self.example(min(self.batch, EXAMPLE_ROWS)))
                    self._kept = kept = ops, _Import(self, example)
        return kept[1].on_weights_of(self.module)


class _Import:
    def __init__(self, source: LiveImport, example: Tensor) -> None:
        module = source.module
        self._network = from_torch(module, example, layout=source.layout, roles=source.roles)
        self._origin = origin = cast(Origin, self._network.origin)
        self._built_in = {name: x.detach().clone() for name, x in self._fixed(module).items()}
        self._no_gradient = _why_no_gradient(origin, module, example)
        self._names, self._offsets, self._positions = _index(origin, module, example.device)

    def _fixed(self, module: nn.Module) -> dict[str, Tensor]:
        names = {*self._origin.assumed, *self._origin.computed}
        return {name: x for name, x in torch_tensors(module).items() if name in names}

    def holds(self, module: nn.Module) -> bool:
        """Whether the tensors whose values are built into the network are unchanged."""
        now = self._fixed(module)
        return all(name in now and now[name].equal(x) for name, x in self._built_in.items())

    def on_weights_of(self, module: nn.Module) -> Network:
        row, tensors = self._network.weights.detach()[0], torch_tensors(module)
        for direction, (magnitude, axes) in self._origin.weight_norms.items():
            norm = torch.linalg.vector_norm(tensors[direction], dim=axes, keepdim=True)
            tensors[direction] = tensors[direction] * (tensors[magnitude].view(norm.shape) / norm)
        parts = [flat_parts(tensors[name].contiguous()).to(row) for name in self._names]
        values = torch.cat([row[:0], *parts])[self._positions]
        weights = row.index_put((self._offsets,), values)[None]
        network = self._network.with_weights(weights)
        if torch.is_grad_enabled():
            if self._no_gradient:
                weights.requires_grad_().register_hook(self._refuse_gradient)
            del network.weights
            network.weights = weights  # type: ignore[assignment]
        return network

    def _refuse_gradient(self, gradient: Tensor) -> None:
        raise NotImplementedError(
            f"a rollout has no gradient for this module, as {self._no_gradient}: "
            "call the module in a loop of your own"
        )


def _why_no_gradient(origin: Origin, module: nn.Module, example: Tensor) -> str | None:
    built_in = [n for n, x in module.named_parameters() if x.requires_grad and n in origin.assumed]
    if names := [*origin.computed, *built_in]:
        return f"it computes a weight from {', '.join(names)}"
    return "it has a backward pass of its own" if has_own_backward(module, example) else None


def _index(
    origin: Origin, module: nn.Module, device: torch.device
) -> tuple[list[str], Tensor, Tensor]:
    """The tensors that the network holds; the weights that come from them; and the position of
    each of those in the tensors, laid end to end."""
    tensors, starts, end = torch_tensors(module), {}, 0
    for name in dict.fromkeys(piece.tensor for piece in origin.pieces):
        starts[name], end = end, end + len(flat_parts(tensors[name].contiguous()))
    offsets = [torch.empty(0, dtype=torch.int64, device="cpu")]
    positions = offsets.copy()
    for piece in origin.pieces:
        offsets.append(piece.offset + torch.arange(piece.size, device="cpu"))
        positions.append(starts[piece.tensor] + piece.positions())
    return list(starts), torch.cat(offsets).to(device), torch.cat(positions).to(device)


def _refuse_users_hooks(module: nn.Module) -> None:
    """torch's own, as for pruning, only compute weights and are safe to run on trial inputs."""
    for name, hooks in forward_hooks(module).items():
        if not all(type(hook).__module__.startswith("torch.nn.utils.") for hook in hooks):
            raise UnsupportedModel(
                f"a forward hook on {name} could change the result, and a network runs no hooks: "
                "remove it first, or use from_torch, which runs it on trial inputs to read it"
            )
