"""The loop over time that all cells share. The state stays in registers."""

from dataclasses import replace
from typing import ClassVar, Self

import triton.language as tl

from tsengine.backends.triton.activations import Activation
from tsengine.backends.triton.language import Constant, constant, device
from tsengine.backends.triton.layers.base import Layer
from tsengine.backends.triton.tile import Affine, Layout, Slot, Tile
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
    gates: tuple[Gate, ...]
    projections: tuple[Projection, ...]  # the input's and h's, in a backward pass
    previous: tuple[Slot, ...]  # h, and an LSTM's c, before each step
    activation: Activation
    last_only: bool  # `y` holds only the newest step

    #: For each of the cell's sums, the block of weights that it takes from the input and from h.
    blocks: ClassVar[tuple[tuple[int | None, int | None], ...]]

    @classmethod
    def build(cls, stage: Stage, x: Slot, layout: Layout) -> Self:
        units = stage.output.width
        size, count = (x.steps, units, x.chunked), stage.parameters["weight_hh"].shape[0] // units
        previous = [layout.saved(*size) for _ in range(stage.layer.state_size // units)]
        if not layout.backward and not layout.tiling.narrow:  # a wide product loads h from scratch
            previous[0] = replace(layout.stored(1, units), step_stride=0)

        sources, tall = {"_ih": x, "_hh": previous[0]}, (x.steps, count * units, x.chunked)
        sums = [layout.saved(*tall)]
        # The projections share their sums, unless a gate takes from one alone.
        sums.append(sums[0] if len(cls.blocks) == count else layout.saved(*tall))

        def gate(*blocks: int | None) -> Gate:
            maps, rows = {}, {}
            for (suffix, source), whole, block in zip(sources.items(), sums, blocks, strict=True):
                if block is not None:
                    maps[suffix] = layout.affine(stage, source, suffix, block, count)
                    rows[whole] = whole.part(block * units, units)
            return Gate(maps.get("_ih"), maps.get("_hh"), tuple(rows.values()))

        gates = tuple(gate(*blocks) for blocks in cls.blocks)
        projections = tuple(
            Projection(layout.affine(stage, source, suffix), whole)
            for (suffix, source), whole in zip(sources.items(), sums, strict=True)
            if layout.backward
        )
        y = layout.output(1, units) if layout.last_only else layout.output(*size)
        activation = Activation(stage.layer.options.get("activation"))
        return cls(x, y, gates, projections, tuple(previous), activation, layout.last_only)

    @property
    def state(self) -> tuple[Slot, ...]:
        return self.previous

    def cell(self, sums: tl.tuple, state: tl.tuple) -> tl.tuple:
        """The next state."""
        raise NotImplementedError

    def cell_backward(self, sums: tl.tuple, state: tl.tuple, dnext: tl.tuple) -> tl.tuple:
        """The gradients of the sums, and of `state` other than through them."""
        raise NotImplementedError

    @device
    def forward_stateful(self, tile: Tile, x: tl.tensor, state: tl.tuple) -> tl.tuple:
        """Returns the final state, whose h is also what `forward` would return."""
        for step in tl.range(self.x.length(tile), disable_licm=True):
            for part in tl.static_range(len(self.previous)):
                self.previous[part].write(tile, step, state[part])
            sums: tl.tuple = ()
            operand = self.x.operand(tile, step, x)
            for gate in tl.static_range(len(self.gates)):
                sums += (self.gates[gate].forward(tile, step, operand, state[0]),)
            state = self.cell(sums, state)
            if not self.last_only:
                self.y.write(tile, step, state[0])
        if self.last_only:
            self.y.write(tile, 0, state[0])
        return state

    @device
    def backward_stateful(self, tile: Tile, dstate: tl.tuple) -> tl.tuple:
        """From the gradient of the final state to that of the initial one."""
        if self.last_only:
            dstate = _with_h(dstate, dstate[0] + self.y.gradient.load(tile, 0))
        for step in tl.range(self.x.length(tile) - 1, -1, -1, disable_licm=True):
            if not self.last_only:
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
