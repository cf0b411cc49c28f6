"""A whole module as one op on the module's own parameters, for as long as that is exact."""

from collections.abc import Sequence
from itertools import pairwise, repeat
from operator import attrgetter

import torch
from torch import Tensor, nn

from tsengine.importers import UnsupportedModel, tracing
from tsengine.importers.layout import Layout, to_engine
from tsengine.importers.reader import read
from tsengine.importers.reading import Block, Reading, Stored
from tsengine.layers.architecture import Architecture, Role
from tsengine.nn import crossover
from tsengine.nn.eligibility import kernels_take, weights_fit
from tsengine.nn.habits import observe
from tsengine.nn.hooks import GLOBAL_HOOKS, hooks_of
from tsengine.nn.watch import Watch
from tsengine.ops.network import forward

_needs_gradient = attrgetter("requires_grad")


class Whole:
    """Raises `UnsupportedModel` if the module is not a network of the engine's layers."""

    def __init__(self, module: nn.Module, example: Tensor, layout: Layout | None) -> None:
        bare = _without_hooks(module)
        self.reading = reading = read(bare, example, layout)
        self._spec = _architecture(reading).spec
        self.network_spec: str | None = None  # with a rollout's roles, once those are checked
        self._habits = observe(bare, reading, example)

        stored = dict(module.named_buffers(remove_duplicate=False))
        stored.update(module.named_parameters(remove_duplicate=False))
        self._pieces = [_piece(block, stored, reading.dtype) for block in reading.blocks]
        self._sources = [tensor for tensor, _ in self._pieces]
        # A folded weight may have come from any tensor, even one that is also used as it is.
        folded = any(block.source == "derived" for block in reading.blocks)
        assumed = {id(stored[name]) for name in reading.assumed}
        free = [] if folded else [tensor for tensor in stored.values() if id(tensor) not in assumed]
        self._watch = Watch(module, free)
        self._fixed = self._watch.tensors

        parts = list(module.modules())
        self.inner_hooks = GLOBAL_HOOKS + [table for part in parts[1:] for table in hooks_of(part)]
        depends_on_mode = reading.mode_dependent or self._habits.reads_mode
        self._modes = list(map(vars, parts)) if depends_on_mode else []
        self._cuts_gradients = reading.detached or self._habits.shapes_gradients

        self._batch_axis = reading.layout.index("B")
        self._shape = list(example.shape)
        del self._shape[self._batch_axis]
        #: Without gradients, and with them.
        self._least_batch = [
            crossover.for_network(reading.chain, reading.dtype, gradients)
            for gradients in (False, True)
        ]
        #: Inputs of fewer values than this are always faster in torch.
        self.least_values = min(self._least_batch) * reading.chain.input.size
        # Most modules give just what the op gives, and each view of that would cost a microsecond.
        usual = torch.empty(reading.chain.output_size(2))
        shaped = reading.output.apply(usual)
        self._rearranges = shaped.shape != usual.shape or not _ascends(reading.output.axes)

    def obstacle(self, x: Tensor) -> str | None:
        """Why the op cannot, or should not, stand for the module in this call."""
        shape, gradients = list(x.shape), torch.is_grad_enabled()
        batch = shape.pop(self._batch_axis) if len(shape) > 1 else 0
        if not crossover.kernels_win(batch, self._least_batch[gradients]):
            return "torch is faster at this size"
        if shape != self._shape:
            return "the input's shape is not the example's"
        if batch == 0 or (batch == 1 and not self._habits.keeps_lone_batch):
            return "the module treats so small a batch in its own way"
        if not kernels_take(x) or x.dtype != self.reading.dtype:
            return f"the input is not a plain {self.reading.dtype} tensor on the CPU"
        if any(self.inner_hooks):
            return "a submodule has hooks, or all modules have"
        if any(map(dict.get, self._modes, repeat("training"))):
            return "the module does something else in training mode"
        if gradients and self._cuts_gradients:
            return "the module detaches or reshapes its gradients"
        if gradients and any(map(_needs_gradient, self._fixed)):
            return "a tensor that was folded, or taken to be zero, needs a gradient"
        return self.staleness(x)

    def staleness(self, like: Tensor) -> str | None:
        """Why `weights` would no longer describe the module."""
        if name := self._watch.change():
            return f"{name} has changed since the module was read: accelerate it again"
        if not weights_fit(self._sources, like):
            return f"its weights are not plain {like.dtype} tensors on the CPU"
        return None

    def weights(self) -> Tensor:
        """[1, parameters], through which gradients reach the module's parameters."""
        blocks = [tensor if axes is None else tensor.permute(axes) for tensor, axes in self._pieces]
        row: Tensor = torch._C._nn.flatten_dense_tensors(blocks)
        return row.unsqueeze(0)

    def __call__(self, x: Tensor) -> Tensor:
        y: Tensor = forward(to_engine(x, self.reading.layout), self.weights(), self._spec)
        return self.reading.output.apply(y).contiguous() if self._rearranges else y


def _without_hooks(module: nn.Module) -> nn.Module:
    """The top module's hooks run around the op, and any others keep the op from running."""
    twin = tracing.private_copy(module)
    for part in twin.modules():
        for table in hooks_of(part):
            table.clear()
    return twin


def _architecture(reading: Reading) -> Architecture:
    chain = reading.chain
    window, channels, _ = chain.input
    roles: list[Role] = ["target" if c in chain.targets else "past" for c in range(channels)]
    layers = [stage.layer for stage in chain.stages]
    if not reading.blocks:
        raise UnsupportedModel("it has no weights")
    if not _ascends(chain.targets):
        raise UnsupportedModel("it adds channels of its input in another order than they have")
    try:
        return Architecture(window, layers, channels, roles if chain.targets else None)
    except ValueError as error:
        raise UnsupportedModel(error) from error


def _piece(
    block: Block, stored: dict[str, Tensor], dtype: torch.dtype
) -> tuple[Tensor, tuple[int, ...] | None]:
    """The tensor that a block is gathered from, and its permutation if it needs one."""
    if not isinstance(block.source, Stored):
        return block.value.detach().to(dtype), None
    name, axes = block.source
    tensor = stored[name]
    return tensor, None if _ascends([axis for axis in axes if tensor.shape[axis] > 1]) else axes


def _ascends(numbers: Sequence[int]) -> bool:
    return all(a < b for a, b in pairwise(numbers))
