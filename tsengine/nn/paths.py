"""Chooses, call by call, between one op for the whole module and the module's own `forward`."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from tsengine.backends.torch_private import CAN_INSPECT_MODULES, GLOBAL_HOOKS
from tsengine.engine import Network
from tsengine.importers import UnsupportedModel, from_torch
from tsengine.importers.layout import Layout
from tsengine.layers.architecture import Role
from tsengine.nn import parts
from tsengine.nn.eligibility import FLOATS, kernels_take
from tsengine.nn.hooks import forward_hooks, overrides_call
from tsengine.nn.whole import Whole
from tsengine.ops import devices

_NOT_ONE_TENSOR = "the example is not one tensor"


@dataclass(eq=False)
class Paths:
    """The ways to run one module. A copy holds only the fields, and reads anew."""

    module: nn.Module
    example: Tensor | None  # None where the module takes anything but one tensor
    layout: Layout | None
    roles: Sequence[Role] | None
    recurs: bool
    has_parts: bool

    def __post_init__(self) -> None:
        # The module may be half copied here, when something in it refers back to these paths.
        self._readings: dict[object, Whole | str] = {}  # by dtype, and on a GPU by device too
        #: On an input of fewer values than this, all of the module is left to torch.
        self.least_values = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Paths, tuple(getattr(self, field.name) for field in fields(self))

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(args) == 1 and not kwargs and type(x := args[0]) is Tensor:
            kind = x.dtype if x.is_cpu else (x.dtype, x.device)
            whole = self._readings.get(kind) or (kernels_take(x) and self.whole())
            if isinstance(whole, Whole) and not isinstance(weights := whole.weights_for(x), str):
                return whole.run(x, weights)
        fuses = self.has_parts and not any(GLOBAL_HOOKS)
        module = parts.stand_in(self.module) if fuses else self.module
        # The class's, since a `forward` on the instance may be a wrapper that has led here.
        return type(module).forward(module, *args, **kwargs)

    def current_example(self) -> Tensor | None:
        """The example, on the dtype and device to which the module has been moved."""
        if self.example is None:
            return None
        tensors = chain(self.module.parameters(), self.module.buffers())
        like = next((tensor for tensor in tensors if tensor.is_floating_point()), self.example)
        dtype = like.dtype if self.example.is_floating_point() else self.example.dtype
        if self.example.device != like.device and (like.is_cpu or like.is_cuda):
            with torch.inference_mode(False):  # once, as the copy waits for the GPU
                self.example = self.example.to(like.device)
        return self.example.to(like.device, dtype)

    def whole(self) -> Whole | str:
        """The module as one op in its present dtype and place, or why it is none."""
        example = self.current_example()
        if example is None:
            return _NOT_ONE_TENSOR
        if not CAN_INSPECT_MODULES:
            return "this version of torch keeps its hooks elsewhere"
        if "forward" in vars(self.module):
            return "its forward has been replaced"
        if not (example.is_cpu or example.is_cuda):
            return f"the module is on {example.device}"
        if any(GLOBAL_HOOKS):  # they would be read as a part of it
            return "all modules have hooks"
        if any(map(nn.parameter.is_lazy, self.module.parameters())):
            return "its lazy parameters have no shape yet"
        kind = example.dtype if example.is_cpu else (example.dtype, example.device)
        if kind not in self._readings:
            if devices.capturing(example):
                return "it cannot be read while a CUDA graph is captured"
            whole = self._read(example)
            self._readings = {kind: whole}
            if isinstance(whole, Whole) and not self.has_parts:
                self.least_values = whole.least_values
        return self._readings[kind]

    def _read(self, example: Tensor) -> Whole | str:
        if example.dtype not in FLOATS or example.dim() not in (2, 3):
            return "one op takes an input of float32 or float64, with 2 or 3 axes"
        try:
            # This may be inside a checkpointed call, which would count the tensors saved here.
            with torch.inference_mode(False), saved_tensors_hooks(Tensor.detach, Tensor.detach):
                return Whole(self.module, example, self.layout)
        except UnsupportedModel as error:
            return str(error)

    def to_network(self) -> Network:
        """The first call imports the module with all of `from_torch`'s checks, which takes far
        longer than a rollout. Later ones only gather its weights, while nothing else changes."""
        example = self.current_example()
        hooks = forward_hooks(self.module) if CAN_INSPECT_MODULES else {}
        if example is None:
            raise UnsupportedModel(f"cannot import {type(self.module).__name__}: {_NOT_ONE_TENSOR}")
        _refuse_users_hooks(hooks)
        whole = self.whole()
        if isinstance(whole, Whole) and not (any(hooks.values()) or overrides_call(self.module)):
            with torch.no_grad():
                weights = whole.weights(example)
            if not isinstance(weights, str) and whole.freezes_the_same():
                if whole.network is None:
                    whole.network = self._import(example)
                if whole.network.layers == whole.reading.graph.layers:  # roles can pick a layout
                    return whole.network.with_weights(weights.detach().clone())
        return self._import(example)

    def _import(self, example: Tensor) -> Network:
        return from_torch(self.module, example, layout=self.layout, roles=self.roles)


def _refuse_users_hooks(hooks: dict[str, list[Any]]) -> None:
    """torch's own, as for pruning, only compute weights and are safe to run on trial inputs."""
    for name, functions in hooks.items():
        if not all(type(hook).__module__.startswith("torch.nn.utils.") for hook in functions):
            raise UnsupportedModel(
                f"a forward hook on {name} could change the result, and a network runs no hooks: "
                "remove it first, or use from_torch, which runs it on trial inputs to read it"
            )
