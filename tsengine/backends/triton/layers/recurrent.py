"""The loop over time that all cells share. The state stays in registers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Self

import triton.language as tl

from tsengine.backends.triton.activations import Activation
from tsengine.backends.triton.language import Constant, constant, device
from tsengine.backends.triton.layers.base import Layer
from tsengine.backends.triton.tile import Affine, Layout, Slot, Tile, Tiling
from tsengine.layers.stages import Stage


@constant
class Gate(Constant):
    """A sum of affine maps of the input and of h."""

    from_input: Affine | None
    from_state: Affine | None
    sums: tuple[Slot, ...]  # its rows of the layer's sums, where the backward pass needs them

    @device
    def forward(self, tile: Tile, step: tl.tensor, x: tl.tensor, h: tl.tensor) -> tl.tensor:
        sums = self.sums[0].zeros()
        if self.from_input is not None:
            sums = self.from_input.add_to(tile, sums, step, x)
        if self.from_state is not None:
            sums = self.from_state.add_to(tile, sums, step, h)
        self.sums[0].write(tile, step, sums)
        return sums

    @device
    def store_gradient(self, tile: Tile, step: tl.tensor, dsums: tl.tensor) -> None:
        for projection in tl.static_range(len(self.sums)):
            self.sums[projection].write(tile, step, dsums)


@constant
class Projection(Constant):
    """The affine map of the input, or of h, for all the gates at once. For the backward pass."""

    affine: Affine
    sums: Slot  # [steps, gates * units]; it holds their gradient in the end


@constant
class Recurrent(Layer):
    x: Slot
    initial: tuple[Slot, ...]  # h and c, if other stages give them
    gates: tuple[Gate, ...]
    projections: tuple[Projection, ...]  # the input's and h's, in a backward pass
    previous: tuple[Slot, ...]  # h, and an LSTM's c, before each step
    activation: Activation
    return_sequences: bool
    return_cell: bool

    #: For each of the cell's sums, the block of weights that it takes from the input and from h.
    blocks: ClassVar[tuple[tuple[int | None, int | None], ...]]

    @classmethod
    def build(cls, stage: Stage, inputs: Sequence[Slot], layout: Layout) -> Self:
        (x, *initial), units, backward = inputs, stage.output.width, layout.usage.requires_grad
        count = stage.parameters["weight_hh"].shape[0] // units
        previous = [layout.saved(x.steps, units) for _ in range(stage.layer.state_size // units)]
        if not backward and not layout.tiling.narrow:  # a wide product loads h from scratch
            previous[0] = replace(layout.stored(1, units), step_stride=0)

        sources, tall = {"_ih": x, "_hh": previous[0]}, (x.steps, count * units)
        sums = [layout.saved(*tall)]
        # The projections share their sums, unless a gate takes from one alone.
        sums.append(sums[0] if len(cls.blocks) == count else layout.saved(*tall))

        def gate(*blocks: int | None) -> Gate:
            maps, rows = {}, {}
            for (suffix, source), whole, block in zip(sources.items(), sums, blocks, strict=True):
                if block is not None:
                    maps[suffix] = layout.affine(stage, source, suffix, block, count)
                    rows[whole] = whole.part(block * units, width=units)
            return Gate(maps.get("_ih"), maps.get("_hh"), tuple(rows.values()))

        gates = tuple(gate(*blocks) for blocks in cls.blocks)
        projections = tuple(
            Projection(layout.affine(stage, source, suffix), whole)
            for (suffix, source), whole in zip(sources.items(), sums, strict=True)
            if backward
        )
        options = stage.layer.options
        outputs = options["return_sequences"], options.get("return_cell", False)
        parts = tuple(initial), gates, projections, tuple(previous)
        return cls(layout.output(stage), x, *parts, Activation.of(stage.layer), *outputs)

    @classmethod
    def takes_registers(cls, stage: Stage, tiling: Tiling) -> bool:
        return tiling.narrow

    @property
    def state(self) -> tuple[Slot, ...]:
        return () if self.initial else self.previous

    def cell(self, sums: tl.tuple, state: tl.tuple) -> tl.tuple:
        """The next state."""
        raise NotImplementedError

    def cell_backward(self, sums: tl.tuple, state: tl.tuple, dnext: tl.tuple) -> tl.tuple:
        """The gradients of the sums, and of `state` other than through them."""
        raise NotImplementedError

    @device
    def forward(self, tile: Tile) -> tl.tensor:
        state: tl.tuple = ()
        for part in tl.static_range(len(self.initial)):
            state += (self.initial[part].read(tile, 0),)
        return self.forward_stateful(tile, state)[0]

    @device
    def backward(self, tile: Tile) -> None:
        dstate: tl.tuple = ()
        for part in tl.static_range(len(self.initial)):
            dstate += (self.initial[part].zeros(),)
        dstate = self.backward_stateful(tile, dstate)
        for part in tl.static_range(len(self.initial)):
            self.initial[part].add_gradient(tile, 0, dstate[part])

    @device
    def forward_stateful(self, tile: Tile, state: tl.tuple) -> tl.tuple:
        """Returns the final state, whose h is also what `forward` would return."""
        for step in tl.range(self.x.length(tile), disable_licm=True):
            for part in tl.static_range(len(self.previous)):
                self.previous[part].write(tile, step, state[part])
            sums: tl.tuple = ()
            operand = self.x.operand(tile, step)
            for gate in tl.static_range(len(self.gates)):
                sums += (self.gates[gate].forward(tile, step, operand, state[0]),)
            state = self.cell(sums, state)
            if self.return_sequences:
                self.y.write(tile, step, state[0])
        if not self.return_sequences:
            self.y.write(tile, 0, state[0])
        if self.return_cell:
            self.y.write(tile, self.y.steps - 1, state[1])
        return state

    @device
    def backward_stateful(self, tile: Tile, dstate: tl.tuple) -> tl.tuple:
        """From the gradient of the final state to that of the initial one."""
        if self.return_cell:
            dstate = (dstate[0], dstate[1] + self.y.gradient.load(tile, self.y.steps - 1))
        if not self.return_sequences:
            dstate = _with_h(dstate, dstate[0] + self.y.gradient.load(tile, 0))
        for step in tl.range(self.x.length(tile) - 1, -1, -1, disable_licm=True):
            if self.return_sequences:
                dstate = _with_h(dstate, dstate[0] + self.y.gradient.load(tile, step))
            dstate = self.backward_step(tile, step, dstate)
        for projection in tl.static_range(2):
            self.projections[projection].affine.backward(tile, self.projections[projection].sums)
        return dstate

    @device
    def backward_step(self, tile: Tile, step: tl.tensor, dnext: tl.tuple) -> tl.tuple:
        sums: tl.tuple = ()
        state: tl.tuple = ()
        for gate in tl.static_range(len(self.gates)):
            sums += (self.gates[gate].sums[0].load(tile, step),)
        for part in tl.static_range(len(self.previous)):
            state += (self.previous[part].load(tile, step),)
        dsums, dstate = self.cell_backward(sums, state, dnext)
        for gate in tl.static_range(len(self.gates)):
            self.gates[gate].store_gradient(tile, step, dsums[gate])
        of_h: tl.constexpr = self.projections[1]
        dh = of_h.affine.weight.transposed.times(tile, dstate[0], of_h.sums, step, dsums[0])
        return _with_h(dstate, dh)


@device
def _with_h(state: tl.tuple, h: tl.tensor) -> tl.tuple:
    return (h, state[1]) if len(state) == 2 else (h,)
