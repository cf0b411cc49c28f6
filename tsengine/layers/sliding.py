"""The base class of convolution and pooling, which slide a kernel along time."""

from tsengine.errors import InputError, check_int
from tsengine.layers.base import Layer, Shape
from tsengine.layers.limits import MAX_WINDOW

#: The steps added on both sides, or before and after.
Padding = int | tuple[int, int]


class Sliding(Layer):
    needs_time = True
    needs_window = True

    @property
    def pads(self) -> tuple[int, int]:
        """The padding before and after."""
        padding: Padding = self.options["padding"]
        return (padding, padding) if isinstance(padding, int) else padding

    @property
    def receptive_field(self) -> int:
        """How many steps one step of the output spans."""
        raise NotImplementedError

    @property
    def output_stride(self) -> int:
        """How many steps lie between two steps of the output."""
        raise NotImplementedError

    def output(self, x: Shape, window: Shape) -> Shape:
        needed = self.receptive_field - sum(self.pads)
        if x.steps < needed:
            raise InputError(f"{self} needs at least {needed} steps, got {x.steps}")
        return x._replace(steps=(x.steps - needed) // self.output_stride + 1)

    def steps_used(self, x: Shape, wanted: int) -> int:
        end = (wanted - 1) * self.output_stride + self.receptive_field - self.pads[0]
        return max(0, min(x.steps, end))

    def _set_padding(self, padding: object, high: int = MAX_WINDOW) -> None:
        """Stores the padding in a canonical form, so that equal layers compare equal."""
        if not (isinstance(padding, tuple | list) and len(padding) == 2):
            padding = (padding, padding)
        before, after = (check_int(f"{self.kind}'s padding", side, 0, high) for side in padding)
        object.__setattr__(self, "padding", before if before == after else (before, after))
