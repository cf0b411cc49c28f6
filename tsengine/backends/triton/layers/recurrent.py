"""The loop over time that all cells share. The state stays in registers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Self

import triton.language as tl

from tsengine.backends.triton.activations import Activation
from tsengine.backends.triton.language import constant, device
from tsengine.backends.triton.layers.base import Layer
from tsengine.backends.triton.layers.gates import Gate, GateBuilder
from tsengine.backends.triton.products import AffineGradients, Products
from tsengine.backends.triton.tile import Layout, Slot, Tile, Tiling
from tsengine.layers.stages import Stage


@constant
class Recurrent(Layer):
    x: Slot
    initial: tuple[Slot, ...]  # h and c, if other stages give them
    previous: tuple[Slot, ...]  # h, and an LSTM's c, before each step
    gates: tuple[Gate, ...]
    streams: bool  # its products load x and h from scratch
    # A wide tile's backward pass: the maps of x and of h, for all the gates at once, and the
    # transposes that lead back to h, each with the gate whose gradient it takes.
    projections: tuple[AffineGradients, ...]
    to_state: Products
    from_gates: tuple[int, ...]
    activation: Activation
    return_sequences: bool
    return_cell: bool

    #: For each of the cell's sums, the block of weights that it takes from the input and from h.
    blocks: ClassVar[tuple[tuple[int | None, int | None], ...]]
    #: Whether h reaches the next state other than through the sums.
    passes_h_on: ClassVar[bool] = False

    @classmethod
    def build(cls, stage: Stage, inputs: Sequence[Slot], layout: Layout) -> Self:
        (x, *initial), units = inputs, stage.output.width
        streams = not layout.tiling.takes_registers(stage)
        previous = [layout.saved(x.steps, units) for _ in range(stage.layer.state_size // units)]
        if streams and not previous[0].stored:
            previous[0] = replace(layout.stored(1, units), step_stride=0)
        builder = GateBuilder(stage, (x, previous[0]), len(cls.blocks), layout)
        options = stage.layer.options
        return cls(
            y=layout.output(stage),
            x=x,
            initial=tuple(initial),
            previous=tuple(previous),
            gates=tuple(map(builder.gate, cls.blocks)),
            streams=streams,
            projections=builder.projections(),
            to_state=builder.to_state(),
            from_gates=tuple(i for i, (_, of_h) in enumerate(cls.blocks) if of_h is not None),
            activation=Activation.of(stage.layer),
            return_sequences=options["return_sequences"],
            return_cell=options.get("return_cell", False),
        )

    @classmethod
    def takes_registers(cls, stage: Stage, tiling: Tiling) -> bool:
        return tiling.takes_registers(stage)

    @property
    def state(self) -> tuple[Slot, ...]:
        return () if self.initial else self.previous

    def cell(self, sums: tl.tuple, state: tl.tuple) -> tl.tuple:
        """The next state, and for each sum the value that `cell_backward` needs."""
        raise NotImplementedError

    def cell_backward(self, gates: tl.tuple, state: tl.tuple, dnext: tl.tuple) -> tl.tuple:
        """The gradients of the sums, and of `state` other than through them."""
        raise NotImplementedError

    @device
    def forward(self, tile: Tile) -> Tile:
        state: tl.tuple = ()
        for part in tl.static_range(len(self.initial)):
            state += (self.initial[part].read(tile, 0),)
        tile, state = self.forward_stateful(tile, state)
        return tile

    @device
    def backward(self, tile: Tile) -> Tile:
        dstate: tl.tuple = ()
        for part in tl.static_range(len(self.initial)):
            dstate += (self.initial[part].zeros(),)
        tile, dstate = self.backward_stateful(tile, dstate)
        for part in tl.static_range(len(self.initial)):
            tile = self.initial[part].add_gradient(tile, 0, dstate[part])
        return tile

    @device
    def forward_stateful(self, tile: Tile, state: tl.tuple) -> tl.tuple:
        """The tile, and the final state. What the loop stores is read only after it."""
        weights: tl.tuple = ()
        for gate in tl.static_range(len(self.gates)):
            weights += (self.gates[gate].terms.fetch(tile),)
        stores: tl.constexpr = self.previous[0].stored or (self.return_sequences and self.y.stored)
        if stores:
            tl.debug_barrier()
        for step in self.x.range(self.x.length(tile)):
            tile, state = self.forward_step(tile, weights, step, state)
        if stores:
            tl.debug_barrier()
        if not self.return_sequences:
            tile = self.y.write(tile, 0, state[0])
        if self.return_cell:
            tile = self.y.write(tile, self.y.steps - 1, state[1])
        return tile, state

    @device
    def forward_step(
        self, tile: Tile, weights: tl.tuple, step: tl.tensor, state: tl.tuple
    ) -> tl.tuple:
        for part in tl.static_range(len(self.previous)):
            tile = self.previous[part].write(tile, step, state[part], self.streams and part == 0)
        x = step if self.streams else self.x.read(tile, step)
        sums: tl.tuple = ()
        for gate in tl.static_range(len(self.gates)):
            sums += (
                self.gates[gate].forward(
                    tile, weights[gate], x, step if self.streams else state[0]
                ),
            )
        state, values = self.cell(sums, state)
        for gate in tl.static_range(len(self.gates)):
            tile = self.gates[gate].saved[0].write(tile, step, values[gate], False)
        if self.return_sequences:
            tile = self.y.write(tile, step, state[0], False)
        return tile, state

    @device
    def backward_stateful(self, tile: Tile, dstate: tl.tuple) -> tl.tuple:
        """The tile, and from the gradient of the final state that of the initial one."""
        if self.return_cell:
            dstate = (dstate[0], dstate[1] + self.y.gradient.read(tile, self.y.steps - 1))
        if not self.return_sequences:
            dstate = _with_h(dstate, dstate[0] + self.y.gradient.read(tile, 0))
        weights = self.to_state.fetch(tile)
        for back in self.x.range(self.x.length(tile)):
            tile, dstate = self.backward_step(tile, weights, self.x.length(tile) - 1 - back, dstate)
        if len(self.projections) > 0:
            tl.debug_barrier()
            self.projections[0].backward(tile)
            self.projections[1].backward(tile)
        return tile, dstate

    @device
    def backward_step(
        self, tile: Tile, weights: tl.tuple, step: tl.tensor, dnext: tl.tuple
    ) -> tl.tuple:
        values: tl.tuple = ()
        state: tl.tuple = ()
        for gate in tl.static_range(len(self.gates)):
            values += (self.gates[gate].saved[0].read(tile, step),)
        for part in tl.static_range(len(self.previous)):
            state += (self.previous[part].read(tile, step),)
        if self.return_sequences:
            dnext = _with_h(dnext, dnext[0] + self.y.gradient.read(tile, step))
        dsums, dstate = self.cell_backward(values, state, dnext)
        dh = dstate[0] if self.passes_h_on else None  # adding zeros would be work
        if len(self.projections) == 0:
            operands, dx = (self.x.read(tile, step), state[0]), self.x.zeros()
            for gate in tl.static_range(len(self.gates)):
                tile, dx, dh = self.gates[gate].backward(tile, operands, dsums[gate], dx, dh)
            tile = self.x.add_gradient(tile, step, dx)
        else:
            tl.debug_barrier()
            for gate in tl.static_range(len(self.gates)):
                for copy in tl.static_range(len(self.gates[gate].saved)):
                    self.gates[gate].saved[copy].write(tile, step, dsums[gate], False)
            if self.streams:
                tl.debug_barrier()
            for i in tl.static_range(len(self.to_state)):
                operand = step if self.streams else dsums[self.from_gates[i]]
                dh = self.to_state[i].add_to(tile, weights[i], dh, operand)
        return tile, _with_h(dstate, dh)


@device
def _with_h(state: tl.tuple, h: tl.tensor) -> tl.tuple:
    return (h, state[1]) if len(state) == 2 else (h,)
