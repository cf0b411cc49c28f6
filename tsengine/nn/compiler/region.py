"""Runs a region as one kernel call, and its gradient as another."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from tsengine.backends import backend_for
from tsengine.backends.base import NO_STATE, Batch
from tsengine.backends.torch_private import has_hooks, is_plain_eager, skip_dynamo, untracked_views
from tsengine.importers.global_state import torch_ops
from tsengine.nn.compiler.fx_graphs import extract
from tsengine.nn.compiler.lowering import Lowered
from tsengine.nn.compiler.recording import Recording
from tsengine.ops import devices
from tsengine.ops.tape import Tape, backward_backend, forward_backend

Gradients = Sequence[Tensor | None]


class Region:
    """A function from the tensors of `inputs` to those of `outputs`. So is `in_torch`."""

    __name__ = "fused"

    def __init__(self, recording: Recording, nodes: Sequence[Node], lowered: Lowered) -> None:
        self.graph, self._x, self._y, self._row = lowered.graph, lowered.x, lowered.y, lowered.row
        self.inputs, self.outputs = [*lowered.data, *lowered.weights], lowered.outputs
        self.in_torch = extract(nodes, self.inputs, self.outputs).forward
        self._data = len(lowered.data)
        self._layouts = [recording.values[node] for node in self.inputs]

        trains = recording.differentiated.intersection((*self.inputs, *nodes))
        reached = {x: {n for n, y in enumerate(self.inputs) if y is x} for x in trains}
        for node in filter(trains.__contains__, nodes):
            reached[node] = set().union(*(reached.get(x, ()) for x in node.all_input_nodes))
        #: For each output, the inputs that get a gradient from it. The others get None, not zeros.
        self.reached = [reached.get(node, set()) for node in self.outputs]
        self._all_reached = set[int]().union(*self.reached)
        self.trains = bool(self._all_reached) and torch.is_grad_enabled()
        self._partly_reached = self._all_reached - self._all_reached.intersection(
            *filter(None, self.reached)
        )
        self._dx_count = max((n + 1 for n in self._all_reached if n < self._data), default=0)
        self._needs_dx, self._dx_steps = self._dx_count > 0, self._x.steps_of(self._dx_count)

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        if self.trains:
            # If an output is unused, autograd would still call the hooks of its inputs, with None.
            if self._partly_reached and any(has_hooks(inputs[n]) for n in self._partly_reached):
                return tuple(self.in_torch(*inputs))
            results: Sequence[Tensor] = _apply(self, *inputs)
            return results
        if torch.is_grad_enabled():
            inputs = tuple(x.detach() for x in inputs)
        weights = self._row.select(self._row.join(inputs[self._data :]))
        batch = Batch(self.graph, self._x.pack(inputs[: self._data]), weights)
        outputs, y = self._y.allocate()
        backend_for(y).forward_stateful(batch, y, NO_STATE)
        self._y.distribute(y, outputs)
        return outputs

    def forward(self, ctx: Any, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """It saves copies, so the model may write to its tensors afterwards. They are outputs too,
        which is how a second derivative finds its way from them to the inputs."""
        with untracked_views():
            x, joined = self._x.pack(inputs[: self._data]), self._row.join(inputs[self._data :])
            x = x.clone(memory_format=torch.contiguous_format) if self._data == 1 else x
            batch, tape = Batch(self.graph, x, self._row.select(joined)), Tape(self._needs_dx)
            outputs, y = self._y.allocate()
        forward_backend(batch, tape).forward_stateful(batch, y, NO_STATE)
        self._y.distribute(y, outputs)
        ctx.region, ctx.backend = self, tape.backend
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(x, joined, tape.activations)
        if not all(self.reached):
            pairs = zip(outputs, self.reached, strict=True)
            ctx.mark_non_differentiable(*(y for y, reached in pairs if not reached))
        return *outputs, x, joined

    def backward(self, ctx: Any, dys: Gradients, dx: Any, djoined: Any) -> Gradients:
        x, joined, activations = ctx.saved_tensors
        given = [dy for dy in dys if dy is not None]
        gradients = None
        if given and not torch.is_grad_enabled() and is_plain_eager(*given):
            tape = Tape(self._needs_dx, ctx.backend, activations)
            batch = Batch(self.graph, x, self._row.select(joined), dx_steps=self._dx_steps)
            gradients = self._by_kernel(batch, tape, joined, dys)
        if gradients is None:
            gradients = self._by_torch(x, joined, dys, vars(ctx).setdefault("reached", set()))
        if dx is None and djoined is None:
            return gradients
        reached = ctx.reached.copy()
        ctx.reached.clear()
        terms = [
            *([None] * self._data if dx is None else self._x.unpack(dx)),
            *([None] * len(self.inputs) if djoined is None else self._row.split(djoined)),
        ]
        pairs = enumerate(zip(gradients, terms, strict=False))
        return [a if n not in reached else b if a is None else a + b for n, (a, b) in pairs]

    def _by_kernel(
        self, batch: Batch, tape: Tape, joined: Tensor, dys: Gradients
    ) -> Gradients | None:
        """An unused output gets a gradient of zero. That gives None here if it has met an infinite
        derivative, which torch never computes."""
        used = [own for own, dy in zip(self.reached, dys, strict=True) if dy is not None]
        reached, partial = self._all_reached, len(used) < len(dys)
        if partial:
            if devices.capturing(batch.x):
                return None
            reached = set[int]().union(*used)
            pairs = zip(dys, self._y.parts, strict=True)
            dys = [part.value.empty().zero_() if dy is None else dy for dy, part in pairs]
        dy = self._y.pack([dy for dy in dys if dy is not None])
        dx, dweights = backward_backend(batch, tape).backward(batch, dy)
        if partial and not (dweights.sum() + dx.sum()).isfinite():
            return None
        with untracked_views():
            gradients = [
                *(self._x.unpack(dx, self._dx_count) if self._needs_dx else ()),
                *[None] * (self._data - self._dx_count),
                *self._row.split(self._row.select_backward(dweights, joined)),
            ]
        return [one if n in reached else None for n, one in enumerate(gradients)]

    def _by_torch(self, x: Tensor, joined: Tensor, dys: Gradients, reached: set[int]) -> Gradients:
        """Runs the region's own ops again, for a second derivative or a batch of gradients. That
        second derivative will add to `reached` the inputs for which it is not None."""
        gradients: list[Tensor | None] = [None] * len(self.inputs)
        used = [n for n, dy in enumerate(dys) if dy is not None]
        if not (wanted := sorted(set[int]().union(*(self.reached[n] for n in used)))):
            return gradients
        with torch.enable_grad(), torch.autocast(x.device.type, enabled=False), torch_ops():
            pieces = [*self._x.unpack(x), *self._row.split(joined)]
            inputs = list(map(_laid_out, pieces, self._layouts))
            inputs = [
                one if n in self._all_reached else one.detach() for n, one in enumerate(inputs)
            ]
            outputs = self.in_torch(*inputs)
        found = torch.autograd.grad(
            [outputs[n] for n in used],
            [inputs[n] for n in wanted],
            [dys[n] for n in used],
            create_graph=torch.is_grad_enabled(),
            allow_unused=True,
        )
        for n, gradient in zip(wanted, found, strict=True):
            gradients[n] = gradient
            inputs[n].register_hook(lambda dx, n=n: None if dx is None else reached.add(n))
        return gradients


def _laid_out(x: Tensor, like: Any) -> Tensor:
    """With the recorded strides, on which the region's views rely."""
    if not like.overlaps:
        copy: Tensor = like.empty().copy_(x)
        return copy
    return x.contiguous()


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, region: Region, *inputs: Tensor) -> tuple[Tensor, ...]:
        return region.forward(ctx, inputs)

    @staticmethod
    @skip_dynamo
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *ctx.region.backward(ctx, gradients[:-2], *gradients[-2:])


#: `_Fused.apply` without its look at each argument for `torch.func`, under which no region runs.
_apply = super(torch.autograd.Function, _Fused).apply
