"""For a small batch of recurrent rollouts that restart from zero in each window.

The windows of a forecast overlap, and all read the same value at the same moment. As neighbouring
lanes they take window + steps - 1 turns, and not window * steps. Window w runs in slot w % slots.
"""

import triton.language as tl

from tsengine.backends.triton.language import Constant, constant, device, padded

_TURN_COST = 1.5  # over a recurrent step alone, as each turn also runs the layers after it
_TILES_PER_PROCESSOR = 2  # that run as fast as one, as each waits for its own latencies


def slots_for(window: int, steps: int) -> int:
    return padded(min(window, steps))


def is_faster(window: int, steps: int, sequences: int, lanes: int, processors: int) -> bool:
    slots, busy = slots_for(window, steps), sequences / (_TILES_PER_PROCESSOR * processors * lanes)
    side_by_side = _TURN_COST * max(1, busy * slots) * (window + steps - 1)
    return slots <= lanes and side_by_side < max(1, busy) * window * steps


@constant
class Wavefront(Constant):
    window: int

    @device
    def restart(
        self, state: tl.tuple, slots: tl.tensor, step: tl.tensor, steps: tl.tensor
    ) -> tl.tuple:
        """Zeros in the slot whose window starts with the newest value of forecast `step`."""
        number, lanes = self.window - 1 + step, tl.arange(0, state[0].shape[1])[None, :]
        starts = (((lanes - tl.cast(number, tl.int32)) & (slots - 1)) == 0) & (number < steps)
        return [tl.where(starts, 0.0, part) for part in state]

    @device
    def finished(self, y: tl.tensor, slots: tl.tensor, step: tl.tensor) -> tl.tensor:
        """In all the slots, the output of the one whose window has just ended."""
        lanes = tl.arange(0, y.shape[1])[None, :]
        source = (lanes & -slots) + (tl.cast(step, tl.int32) & (slots - 1))
        return tl.gather(y, tl.broadcast_to(source, y.shape), 1)
