"""Chooses, call by call, between one op for the whole module and the module's own `forward`."""

from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from tsengine.backends import forced
from tsengine.engine import Network
from tsengine.importers import UnsupportedModel, from_torch
from tsengine.importers.layout import Layout
from tsengine.nn import parts
from tsengine.nn.eligibility import FLOATS, kernels_take
from tsengine.nn.hooks import GLOBAL_HOOKS, hooks_of
from tsengine.nn.whole import Whole


class Paths:
    """The ways to run one module. A copy holds only the three arguments, and reads anew."""

    def __init__(self, module: nn.Module, example: Tensor, layout: Layout | None) -> None:
        self.module, self.example, self.layout = module, example, layout
        self._readings: dict[torch.dtype, Whole | str] = {}
        self.recurs = any(isinstance(part, nn.RNNBase) for part in module.modules())
        self._has_parts = self.recurs or any(map(parts.runs_in, module.modules()))

    def __reduce__(self) -> tuple[Any, ...]:
        return Paths, (self.module, self.example, self.layout)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(args) == 1 and not kwargs and type(x := args[0]) is Tensor:
            whole = self._readings.get(x.dtype) or (kernels_take(x) and self.whole())
            # The size comes first, as a module that is too small for the op notices every check.
            if (
                isinstance(whole, Whole)
                and (x.numel() >= whole.least_values or forced())
                and not whole.obstacle(x)
            ):
                return whole(x)
        fuses = self._has_parts and not any(GLOBAL_HOOKS)
        return (parts.stand_in(self.module) if fuses else self.module).forward(*args, **kwargs)

    def current_example(self) -> Tensor:
        """The example, on the dtype and device to which the module has been moved."""
        tensors = chain(self.module.parameters(), self.module.buffers())
        like = next((tensor for tensor in tensors if tensor.is_floating_point()), self.example)
        dtype = like.dtype if self.example.is_floating_point() else self.example.dtype
        return self.example.to(like.device, dtype)

    def whole(self) -> Whole | str:
        """The module as one op in its present dtype, or why it is none."""
        example = self.current_example()
        if not example.is_cpu:
            return f"the module is on {example.device}"
        if any(GLOBAL_HOOKS):  # they would be read as a part of it
            return "all modules have hooks"
        if any(map(nn.parameter.is_lazy, self.module.parameters())):
            return "its lazy parameters have no shape yet"
        if example.dtype not in self._readings:
            self._readings = {example.dtype: self._read(example)}
        return self._readings[example.dtype]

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
        whole, example = self.whole(), self.current_example()
        if (
            not isinstance(whole, Whole)
            or any(whole.inner_hooks + hooks_of(self.module))
            or whole.staleness(example)
        ):
            return from_torch(self.module, example, layout=self.layout)
        if whole.network_spec is None:
            whole.network_spec = from_torch(self.module, example, layout=self.layout).spec
        return Network.from_weights(whole.network_spec, whole.weights().detach().clone())
