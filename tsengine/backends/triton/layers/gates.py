"""The sums of a recurrent cell, and their gradients."""

from collections.abc import Sequence

import triton.language as tl

from tsengine.backends.triton.language import Constant, constant, device, padded
from tsengine.backends.triton.products import AffineGradients, Matrix, Patches, Product, Products
from tsengine.backends.triton.products.base import plus
from tsengine.backends.triton.products.choice import (
    bias_of,
    biased,
    held,
    loading,
    matrix_of,
    packed,
    packs,
)
from tsengine.backends.triton.tile import Layout, Slot, Tile
from tsengine.layers.stages import Stage

#: What a term multiplies.
INPUT, STATE, NOTHING = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)


@constant
class Gate(Constant):
    """A sum of biases, and of products with the input and with h."""

    terms: Products
    operands: tuple[int, ...]
    #: Its value at each step, for a backward pass. A wide one puts its sums' gradient in each.
    saved: tuple[Slot, ...]

    @device
    def forward(self, tile: Tile, weights: tl.tuple, x: tl.tensor, h: tl.tensor) -> tl.tensor:
        sums = None
        for i in tl.static_range(len(self.terms)):
            sums = self.terms[i].add_to(
                tile, weights[i], sums, h if self.operands[i] == STATE else x
            )
        return sums

    @device
    def backward(
        self, tile: Tile, values: tl.tuple, dsums: tl.tensor, dx: tl.tensor, dh: tl.tensor
    ) -> tl.tuple:
        """In a narrow tile. Adds to the gradients of its weights and of the `values`, x and h."""
        for i in tl.static_range(len(self.terms)):
            if self.operands[i] == NOTHING:
                tile = self.terms[i].add_weight_grad(tile, None, dsums)
            elif self.operands[i] == STATE:
                tile = self.terms[i].add_weight_grad(tile, values[1], dsums)
                dh = plus(dh, self.terms[i].input_grad(tile, dsums))
            else:
                tile = self.terms[i].add_weight_grad(tile, values[0], dsums)
                dx += self.terms[i].input_grad(tile, dsums)
        return tile, dx, dh


class GateBuilder:
    """Each pair here is for the input, and then for h."""

    def __init__(self, stage: Stage, sources: Sequence[Slot], sums: int, layout: Layout) -> None:
        self.stage, self.sources, self.layout = stage, sources, layout
        tiling, self.units = layout.tiling, stage.output.width
        self.weights = [matrix_of(stage, name, tiling) for name in ("weight_ih", "weight_hh")]
        self.biases = [bias_of(stage, name, tiling) for name in ("bias_ih", "bias_hh")]
        self.count = self.weights[0].height // self.units
        self.streams = not tiling.takes_registers(stage)
        #: For a wide tile's backward pass. The two are one, unless a gate takes from one alone.
        self.all_sums: list[Slot] = []
        if layout.usage.requires_grad and not tiling.narrow:
            size = sources[0].steps, self.weights[0].height
            first = layout.saved(*size)
            self.all_sums = [first, first if sums == self.count else layout.saved(*size)]

    def gate(self, blocks: Sequence[int | None]) -> Gate:
        """From these blocks of the weights."""
        layout, rows = self.layout, padded(self.units)
        weights = self._blocks_of(self.weights, blocks)
        biases = [bias for bias in self._blocks_of(self.biases, blocks) if bias]
        packing, of_input = not self.streams and packs(rows, layout.tiling), weights[INPUT]
        single = of_input if packing and of_input and of_input.columns == 1 else None
        terms = [(bias, NOTHING.value) for bias in biased([] if packing else biases, layout)]
        for operand in (STATE.value, INPUT.value):  # h first: from zero, its term never changes
            if (matrix := weights[operand]) is not None and matrix is not single:
                terms.append((self._product(matrix, self.sources[operand]), operand))
        if single or (packing and biases):
            terms.append((packed(biases, single, rows, layout), INPUT.value))
        products, operands = zip(*terms, strict=True)
        return Gate(Products(products), operands, self._saved(blocks))

    def projections(self) -> tuple[AffineGradients, ...]:
        maps = zip(
            self.weights, self.biases, map(Patches, self.sources), self.all_sums, strict=False
        )
        return tuple(AffineGradients(*each) for each in maps)

    def to_state(self) -> Products:
        """The transposes of h's weights: one for all the gates if it streams, or one for each."""
        parts = self.weights[STATE].split_rows(1 if self.streams else self.count)
        sums = self.all_sums[STATE.value :]
        return Products(tuple(self._product(part.transposed, dy) for dy in sums for part in parts))

    def _product(self, matrix: Matrix, x: Slot) -> Product:
        if self.streams:
            return loading(matrix, Patches(x), self.stage, self.layout)
        return held(matrix, self.layout)

    def _blocks_of(
        self, wholes: Sequence[Matrix | None], blocks: Sequence[int | None]
    ) -> list[Matrix | None]:
        return [
            None if whole is None or block is None else whole.split_rows(self.count)[block]
            for whole, block in zip(wholes, blocks, strict=True)
        ]

    def _saved(self, blocks: Sequence[int | None]) -> tuple[Slot, ...]:
        if not self.all_sums:
            return (self.layout.saved(self.sources[0].steps, self.units),)
        pairs = zip(self.all_sums, blocks, strict=True)
        own = {whole: block for whole, block in pairs if block is not None}
        return tuple(whole.part(b * self.units, width=self.units) for whole, b in own.items())
