"""The layer interface."""

from collections.abc import Sequence

from tsengine.backends.triton.language import Constant, constant
from tsengine.backends.triton.tile import Layout, Slot, Tile, Tiling
from tsengine.layers.stages import Stage

_KINDS: dict[str, type["Layer"]] = {}


@constant
class Layer(Constant):
    y: Slot

    def __init_subclass__(cls) -> None:
        _KINDS[cls.__name__] = cls

    @classmethod
    def build(cls, stage: Stage, inputs: Sequence[Slot], layout: Layout) -> "Layer | Slot":
        """The layer, or just its output if that is a view and takes no work."""
        raise NotImplementedError

    @classmethod
    def takes_registers(cls, stage: Stage, tiling: Tiling) -> bool:
        """Whether it only ever `read`s its inputs, so that they need not be stored for it."""
        return False

    @classmethod
    def differentiable_sources(cls, stage: Stage) -> Sequence[int]:
        """Those to which it passes a gradient."""
        return stage.sources

    @property
    def state(self) -> tuple[Slot, ...]:
        """Its parts of the graph's state. With any, the graph calls `forward_stateful` and
        `backward_stateful` in place of the methods below."""
        return ()

    def forward(self, tile: Tile) -> Tile:
        """Writes `y`."""
        raise NotImplementedError

    def backward(self, tile: Tile) -> Tile:
        """Adds to the gradients of its inputs and weights. It runs only if `y` has a gradient."""
        raise NotImplementedError


def implementation(stage: Stage) -> type[Layer]:
    if stage.layer.kind not in _KINDS:
        raise NotImplementedError(f"the Triton backend has no {stage.layer.kind}")
    return _KINDS[stage.layer.kind]
