"""The compiled module. csrc/module.cpp names the arguments, and csrc/kernel_args.h their shapes."""

from collections.abc import Mapping, Sequence
from typing import Any, type_check_only

@type_check_only
class _Pybind11Type(type): ...

def instruction_sets() -> list[str]: ...

class Parameter(metaclass=_Pybind11Type):
    def __init__(self, offset: int, rows: int, columns: int) -> None: ...

class LayerPlan(metaclass=_Pybind11Type):
    def __init__(
        self,
        kind: str,
        sources: Sequence[int],
        steps: int,
        width: int,
        reads_input: bool,
        trainable: bool,
        last_reader: int,
        lead: int,
        words: Mapping[str, str],
        numbers: Mapping[str, Sequence[float]],
        parameters: Mapping[str, Parameter],
    ) -> None: ...

class GraphPlan(metaclass=_Pybind11Type):
    def __init__(
        self,
        window: int,
        future_steps: int,
        channels: int,
        targets: Sequence[int],
        known: Sequence[int],
        past_only: Sequence[int],
        outputs: int,
        parameter_count: int,
        fixed_count: int,
        state_size: int,
        layers: Sequence[LayerPlan],
    ) -> None: ...

class IsaKernels(metaclass=_Pybind11Type):
    def __init__(self, isa: str) -> None: ...
    def windows(self, threads: int, *args: Any, **kwargs: Any) -> None: ...
    def gather_windows(self, threads: int, *args: Any, **kwargs: Any) -> None: ...
    def dropout_mask(self, generator: Any, keep: float, mask: Any) -> None: ...
    def saved_size(self, threads: int, plan: GraphPlan, *args: Any, **kwargs: Any) -> int: ...
    def forward(self, threads: int, plan: GraphPlan, *args: Any, **kwargs: Any) -> None: ...
    def backward(self, threads: int, plan: GraphPlan, *args: Any, **kwargs: Any) -> None: ...
    def conv1d(self, threads: int, plan: GraphPlan, *args: Any, **kwargs: Any) -> None: ...
    def conv1d_backward(self, threads: int, plan: GraphPlan, *args: Any, **kwargs: Any) -> None: ...
    def train(self, threads: int, plan: GraphPlan, *args: Any, **kwargs: Any) -> None: ...

class Rollout(metaclass=_Pybind11Type):
    def __init__(
        self,
        kernels: IsaKernels,
        plan: GraphPlan,
        one_step: GraphPlan | None,
        call: Any,
        series_order: Any,
    ) -> None: ...
    def run(self, threads: int, history: Any, weights: Any, out: Any) -> None: ...
