"""A whole module as one op on the module's own parameters, for as long as that is exact."""

from itertools import repeat
from operator import attrgetter

import torch
from torch import Tensor, nn

from tsengine.backends import backend_for, forced
from tsengine.backends.base import Batch
from tsengine.backends.memory import require_tensor_memory
from tsengine.backends.torch_private import GLOBAL_HOOKS, can_skip_dispatcher
from tsengine.engine import Network
from tsengine.importers import UnsupportedModel
from tsengine.importers.imported_model import ImportedModel
from tsengine.importers.layout import Layout, to_engine
from tsengine.importers.torch import tracing
from tsengine.importers.torch.convert import import_model
from tsengine.layers import Architecture
from tsengine.nn import crossover, gpu_crossover
from tsengine.nn.classes import subclass
from tsengine.nn.eligibility import kernels_take
from tsengine.nn.gather import Gather, source_of
from tsengine.nn.habits import observe
from tsengine.nn.hooks import hooks_of, overrides_call
from tsengine.nn.watch import Watch
from tsengine.ops import devices
from tsengine.ops.network import forward

_needs_gradient = attrgetter("requires_grad")


class Whole:
    """Raises `UnsupportedModel` if the module is not a network of the engine's layers."""

    def __init__(self, module: nn.Module, example: Tensor, layout: Layout | None) -> None:
        bare = _forward_alone(module)
        self.reading = reading = import_model(bare, example, layout)
        architecture = _architecture(reading)
        self._spec, self._graph = architecture.spec, architecture.graph
        self.network: Network | None = None  # with a rollout's roles, once those are checked
        self._habits = observe(bare, reading, example)

        stored = dict(module.named_buffers(remove_duplicate=False))
        stored.update(module.named_parameters(remove_duplicate=False))
        sources = [source_of(reading, block, stored) for block in reading.blocks]
        self._gather = Gather(reading, sources, example.device)
        gathered = [source[0] for source in sources if source]
        # Any other weight may have come from any tensor, even one that is also used as it is.
        assumed = {id(stored[name]) for name in reading.used} - set(map(id, gathered))
        assumed |= {id(stored[name]) for name in reading.assumed & stored.keys()}
        free = [x for x in stored.values() if id(x) not in assumed and None not in sources]
        self._frozen = [tensor for tensor in gathered if not tensor.requires_grad]
        self._trainable = [tensor for tensor in gathered if tensor.requires_grad]
        self._watch = Watch(module, self._habits.uses, free)
        self._fixed = self._watch.tensors
        self._device, self._on_cpu = example.device, example.is_cpu
        self._watching_waits = not all(map(devices.on_host, self._fixed))

        parts = list(module.modules())
        self._hooks = GLOBAL_HOOKS + [table for part in parts[1:] for table in hooks_of(part)]
        depends_on_mode = reading.mode_dependent or self._habits.reads_mode
        self._modes = list(map(vars, parts)) if depends_on_mode else []
        self._cuts_gradients = self._habits.shapes_gradients

        self._batch_axis = reading.inputs.layout.index("B")
        self._shape = list(example.shape)
        del self._shape[self._batch_axis]
        on_cpu = [crossover.for_network(reading.graph, reading.dtype, on) for on in (False, True)]
        #: Without gradients, and with them.
        self._least_batch = (
            on_cpu if self._on_cpu else [gpu_crossover.for_network(reading.graph)] * 2
        )
        self._too_small = (
            "torch is faster at this size"
            if self._on_cpu
            else gpu_crossover.why_torch(reading.graph)
        )
        #: Inputs of fewer values than this are left to torch, here and after a move to the CPU.
        self.least_values = min(*on_cpu, *self._least_batch) * reading.graph.input.size
        # Most modules give just what the op gives, and each view of that would cost a microsecond.
        usual = torch.empty(reading.graph.output_size(2))
        shaped = reading.output.apply(usual)
        self._rearranges = shaped.shape != usual.shape or reading.output.reorders

    def weights_for(self, x: Tensor) -> Tensor | str:
        """The op's weights, or why it cannot, or should not, stand for the module in this call."""
        shape, gradients = list(x.shape), torch.is_grad_enabled()
        batch = shape.pop(self._batch_axis) if len(shape) > 1 else 0
        if batch < self._least_batch[gradients] and not forced():
            return self._too_small
        if shape != self._shape:
            return "the input's shape is not the example's"
        if batch == 0 or (batch == 1 and not self._habits.keeps_lone_batch):
            return "the module treats so small a batch in its own way"
        beside = x.is_cpu if self._on_cpu else x.device == self._device
        if not (beside and kernels_take(x)) or x.dtype != self.reading.dtype:
            return f"the input is not a plain {self.reading.dtype} tensor on {self._place()}"
        if self._watching_waits:
            return "to see that a constant is unchanged, it would wait for the GPU"
        if any(self._hooks):
            return "a submodule has hooks, or all modules have"
        if self._modes and any(map(dict.get, self._modes, repeat("training"))):
            return "the module does something else in training mode"
        if gradients and self._cuts_gradients:
            return "the module detaches or reshapes its gradients"
        if gradients and any(map(_needs_gradient, self._fixed)):
            return "a tensor that was taken as a constant needs a gradient"
        if gradients and any(map(_needs_gradient, self._frozen)):
            return "a tensor that was frozen needs a gradient: accelerate it again"
        return self.weights(x)

    def freezes_the_same(self) -> bool:
        """Whether the same tensors are frozen as when the module was read."""
        thawed = any(map(_needs_gradient, self._frozen))
        return not thawed and all(map(_needs_gradient, self._trainable))

    def weights(self, like: Tensor) -> Tensor | str:
        """[1, parameters], or why no weights describe the module any longer."""
        if name := self._watch.change():
            return f"{name} has changed since the module was read: accelerate it again"
        if (row := self._gather(like)) is None:
            return f"its weights are not plain {like.dtype} tensors on {self._place()}"
        return row

    def _place(self) -> str:
        return "the CPU" if self._on_cpu else str(self._device)

    def run(self, x: Tensor, weights: Tensor) -> Tensor:
        windows = to_engine(x, self.reading.inputs.layout)
        if can_skip_dispatcher(x):  # the op's checks have been made
            require_tensor_memory("the output", self._graph.output_size(windows.shape[0]), x)
            y = backend_for(x).forward(Batch(self._graph, windows, weights))
        else:
            y = forward(windows, weights, self._spec)
        return self.reading.output.apply(y).contiguous() if self._rearranges else y


def _forward_alone(module: nn.Module) -> nn.Module:
    """The top module's hooks and `__call__` run around the op. Other hooks keep it from running."""
    twin = tracing.private_copy(module)
    for part in twin.modules():
        for table in hooks_of(part):
            table.clear()
    if overrides_call(twin):
        twin.__class__ = subclass(type(twin), {"__call__": nn.Module.__call__})
    return twin


def _architecture(reading: ImportedModel) -> Architecture:
    graph = reading.graph
    if not any(block.pieces for block in reading.blocks) and not reading.computed:
        raise UnsupportedModel("it has no weights")
    if not crossover.covers(graph):
        raise UnsupportedModel(
            "it is not a chain of layers, for which one op is known to be faster"
        )
    try:
        return Architecture(graph.window, graph.layers, graph.input.width)
    except ValueError as error:
        raise UnsupportedModel(error) from error
