"""The base class of convolution and pooling, which slide a kernel along time."""

import math

import numpy as np

from tsengine.errors import InputError, check_int
from tsengine.layers.base import Layer, Restriction, Shape, Shapes
from tsengine.layers.limits import MAX_WINDOW

#: The steps added on both sides, or before and after.
Padding = int | tuple[int, int]


class Sliding(Layer):
    needs_time = True

    @property
    def pads(self) -> tuple[int, int]:
        """The padding before and after."""
        padding: Padding = vars(self)["padding"]
        return (padding, padding) if isinstance(padding, int) else padding

    @property
    def taps(self) -> range:
        """The steps under the kernel, counted from the first of them."""
        raise NotImplementedError

    @property
    def output_stride(self) -> int:
        """How many steps lie between two steps of the output."""
        raise NotImplementedError

    @property
    def receptive_field(self) -> int:
        """How many steps one step of the output spans."""
        return self.taps[-1] + 1

    def output(self, inputs: Shapes) -> Shape:
        x, needed = inputs[0], self.receptive_field - sum(self.pads)
        if x.steps < needed:
            raise InputError(f"{self} needs at least {needed} steps, got {x.steps}")
        return Shape((x.steps - needed) // self.output_stride + 1, x.width)

    def unpadded_taps(self, steps: int, positions: int, stride: int) -> int:
        """How many taps of all `positions` fall on an input of `steps`, and not on its padding."""
        starts = np.array(self.taps) - self.pads[0]
        first, end = (np.clip(-((starts - edge) // stride), 0, positions) for edge in (0, steps))
        return int((end - first).sum())

    def restrict(self, steps: range, inputs: Shapes) -> Restriction:
        """The steps under the kernel lie on a grid, which may be coarser than the input's."""
        hop = steps.step * self.output_stride if len(steps) > 1 else 0
        dilation = self.taps.step if len(self.taps) > 1 else 0
        grid = math.gcd(hop, dilation) or 1
        first = steps[0] * self.output_stride - self.pads[0]
        span = range(first, first + (len(steps) - 1) * hop + self.receptive_field, grid)
        before = len(range(first, 0, grid))
        needed = range(first + before * grid, min(span.stop, inputs[0].steps), grid)
        if not needed:  # nothing but padding
            return super().restrict(steps, inputs)
        options = {
            "stride": hop // grid or 1,
            "padding": (before, len(span) - len(needed) - before),
        }
        if "dilation" in vars(self):
            options["dilation"] = dilation // grid or 1
        return Restriction(self.with_options(**options), (needed,), steps)

    def _set_padding(self, padding: object, high: int = MAX_WINDOW) -> None:
        """Stores the padding in a canonical form, so that equal layers compare equal."""
        if not (isinstance(padding, tuple | list) and len(padding) == 2):
            padding = (padding, padding)
        before, after = (check_int(f"{self.kind}'s padding", side, 0, high) for side in padding)
        self._set("padding", before if before == after else (before, after))
