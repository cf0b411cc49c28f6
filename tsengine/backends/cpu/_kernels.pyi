"""The compiled module. csrc/calls.h gives the shape and meaning of every argument."""

from collections.abc import Mapping, Sequence
from typing import type_check_only

from torch import Tensor

from tsengine.backends.base import State

@type_check_only
class _Pybind11Type(type): ...

def instruction_sets() -> list[str]: ...

class LayerPlan(metaclass=_Pybind11Type):
    def __init__(
        self,
        kind: str,
        activation: str,
        options: Mapping[str, float],
        parameters: Mapping[str, tuple[int, int, int]],
        /,
    ) -> None: ...

class ChainPlan(metaclass=_Pybind11Type):
    def __init__(
        self,
        steps: int,
        channels: int,
        targets: Sequence[int],
        outputs: int,
        parameter_count: int,
        state_size: int,
        layers: Sequence[LayerPlan],
        /,
    ) -> None: ...

class Recipe(metaclass=_Pybind11Type):
    def __init__(self, *settings: float | str | tuple[float, float]) -> None: ...

class Kernels(metaclass=_Pybind11Type):
    def __init__(self, isa: str, /) -> None: ...
    def windows(self, threads: int, /, *call: Tensor | int) -> None: ...
    def gather_windows(self, threads: int, /, *call: Tensor | None) -> None: ...
    def forward(self, threads: int, plan: ChainPlan, /, *call: Tensor | State | None) -> None: ...
    def backward(self, threads: int, plan: ChainPlan, /, *call: Tensor | State | None) -> None: ...
    def slide(self, threads: int, plan: ChainPlan, /, *call: Tensor | int | None) -> None: ...
    def slide_backward(
        self, threads: int, plan: ChainPlan, /, *call: Tensor | int | None
    ) -> None: ...
    def rollout(
        self, threads: int, plan: ChainPlan, /, *call: Tensor | Sequence[float] | int | None
    ) -> None: ...
    def train(
        self, threads: int, plan: ChainPlan, /, *call: Tensor | Recipe | Sequence[int] | int | None
    ) -> None: ...
