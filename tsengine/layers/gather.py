"""The one layer under every slice, transpose, padding, repeat and concatenation."""

from bisect import bisect_right
from collections.abc import Sequence, Sized
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tsengine.errors import InputError, check_int
from tsengine.layers.base import Layer, Restriction, Shape, Shapes, as_range, layer
from tsengine.layers.limits import MAX_LAYERS, MAX_VALUES

if TYPE_CHECKING:
    from tsengine.layers.builder import GraphBuilder

#: [2, steps, width]: for each value of an output, its input and its flat position in that input.
Index = NDArray[np.int64]
ZEROS = -1  # in place of an input's number


class Run(NamedTuple):
    """`length` values of an input, at the flat positions `start`, `start + stride` and so on."""

    input: int
    start: int
    stride: int
    length: int


class Block(NamedTuple):
    """A run, `repeats` times over, each time starting `hop` positions further on."""

    run: Run
    repeats: int
    hop: int


@layer
class Gather(Layer):
    """Any selection of its inputs' values, in any order, as [batch, steps, width] or, without
    `steps`, as [batch, width].

    `runs` lists the output in turn, as `(input, start, stride, length)`. Positions count through
    an input's steps, and within each through its width. Input -1 gives zeros.

    >>> newest_first = Gather([(0, 2, -1, 3), (-1, 0, 0, 1)])
    >>> te.Network(3, [newest_first])(torch.tensor([[1.0, 2.0, 4.0]])).tolist()
    [[4.0, 2.0, 1.0, 0.0]]
    """

    runs: Sequence[Run]
    steps: int | None = None

    arity = range(1, MAX_LAYERS + 1)

    def check_options(self) -> None:
        lows = {"input": ZEROS, "start": 0, "stride": -MAX_VALUES, "length": 1}
        listed = self.runs if isinstance(self.runs, Sequence) else ()
        if not listed or any(not isinstance(run, Sized) or len(run) != len(lows) for run in listed):
            raise InputError(f"Gather needs a list of one or more runs ({', '.join(lows)})")
        named = (zip(lows.items(), run, strict=True) for run in self.runs)
        runs = (
            Run(*(check_int(f"a run's {name}", v, low, MAX_VALUES) for (name, low), v in run))
            for run in named
        )
        self._set("runs", tuple(runs))
        if self.steps is not None:
            self._check_int("steps", 1)
        if self.size % (self.steps or 1):
            raise InputError(f"Gather's {self.size} values are not {self.steps} whole steps")

    @classmethod
    def view(cls, start: int, shape: Shape) -> Self:
        """Consecutive values of one input."""
        return cls([Run(0, start, 1, shape.size)], None if shape.flat else shape.steps)

    @classmethod
    def of(cls, index: Index, flat: bool = False) -> Self:
        """The layer with this `index`."""
        inputs, positions = index.reshape(2, -1)
        positions = np.where(inputs == ZEROS, 0, positions)
        joined, strides = inputs[1:] == inputs[:-1], np.diff(positions)
        goes_on = joined[1:] & (strides[1:] == strides[:-1])
        ends = [*(np.flatnonzero(~goes_on) + 1).tolist(), len(strides)]
        runs, first = [], 0
        while first < len(inputs):
            alone = first == len(strides) or not joined[first]
            length = 1 if alone else ends[bisect_right(ends, first)] - first + 1
            stride = 1 if alone else int(strides[first])
            runs.append(Run(int(inputs[first]), int(positions[first]), stride, length))
            first += length
        return cls([runs[0]]).with_options(runs=tuple(runs), steps=None if flat else index.shape[1])

    @classmethod
    def of_steps(cls, steps: range, x: Shape) -> Self:
        """These steps of an input of shape `x`."""
        if len(steps) == 1 or steps.step == 1:
            return cls.view(steps[0] * x.width, Shape(len(steps), x.width))
        if x.width == 1:
            return cls([Run(0, steps[0], steps.step, len(steps))], len(steps))
        return cls([Run(0, step * x.width, 1, x.width) for step in steps], len(steps))

    @cached_property
    def size(self) -> int:
        return sum(run.length for run in self.runs)

    @property
    def is_view(self) -> bool:
        """Its values lie one after another in one input, so that nothing need be copied."""
        run = self.runs[0]
        return len(self.runs) == 1 and run.input != ZEROS and (run.stride == 1 or run.length == 1)

    @property
    def blocks(self) -> list[Block]:
        """The runs, with each regular series of them as one."""
        blocks = [Block(self.runs[0], 1, 0)]
        for run in self.runs[1:]:
            first, repeats, hop = blocks[-1]
            hop = hop if repeats > 1 else run.start - first.start
            if run == first._replace(start=first.start + repeats * hop):
                blocks[-1] = Block(first, repeats + 1, hop)
            else:
                blocks.append(Block(run, 1, 0))
        return blocks

    @property
    def index(self) -> Index:
        return self.index_at(np.arange(self.size).reshape(self.steps or 1, -1))

    def index_at(self, outputs: NDArray[np.int64]) -> Index:
        """The part of `index` for these flat positions of the output."""
        inputs, starts, strides, firsts = self._columns
        run = firsts.searchsorted(outputs, "right") - 1
        return np.stack([inputs[run], starts[run] + strides[run] * (outputs - firsts[run])])

    @cached_property
    def _columns(self) -> NDArray[np.int64]:
        """[4, runs]: each run's input, start and stride, and where it starts in the output."""
        *columns, lengths = np.array(self.runs).T
        return np.stack([*columns, lengths.cumsum() - lengths])

    def lower(self, graph: "GraphBuilder", *sources: int) -> int:
        if not self.is_view:
            graph.count_rearranged(self.size)
        return super().lower(graph, *sources)

    def output(self, inputs: Shapes) -> Shape:
        for run in self.runs:
            if run.input >= len(inputs):
                raise InputError(f"Gather has {len(inputs)} input(s), but a run reads {run.input}")
            ends = (run.start, run.start + run.stride * (run.length - 1))
            if run.input != ZEROS and not 0 <= min(ends) <= max(ends) < inputs[run.input].size:
                raise InputError(f"Gather's {run} lies outside its input of {inputs[run.input]}")
        return Shape(self.steps or 1, self.size // (self.steps or 1), self.steps is None)

    def restrict(self, steps: range, inputs: Shapes) -> Restriction:
        y = Shape(len(steps), self.size // (self.steps or 1))
        if self.is_view and (len(steps) == 1 or steps.step == 1):  # it may be too large to index
            run = self.runs[0]
            start, width = run.start + steps[0] * y.width, inputs[run.input].width
            needs = [range(0)] * len(inputs)
            needs[run.input] = range(start // width, (start + y.size - 1) // width + 1)
            shorter = Gather([Run(run.input, start % width, 1, y.size)], y.steps)
            return Restriction(shorter, tuple(needs), steps)
        index, needs = self.index_at(np.array(steps)[:, None] * y.width + np.arange(y.width)), []
        for number, x in enumerate(inputs):
            own = index[0] == number
            step, column = np.divmod(index[1][own], x.width)
            needs.append(needed := as_range(np.unique(step).tolist()))
            index[1][own] = (step - needed.start) // needed.step * x.width + column
        return Restriction(Gather.of(index), tuple(needs), steps)


def identity_index(x: Shape, number: int = 0) -> Index:
    """The index that reads input `number` as it is. NumPy can then rearrange its last two axes."""
    positions = np.arange(x.size).reshape(x.steps, x.width)
    return np.stack([np.full_like(positions, number), positions])
