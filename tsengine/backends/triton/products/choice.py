"""Which way a tile multiplies by a matrix."""

from collections.abc import Sequence
from dataclasses import replace

from tsengine.backends.triton.products.base import Matrix, Product
from tsengine.backends.triton.products.lone import AcrossThreads
from tsengine.backends.triton.products.split import Packed, Split
from tsengine.backends.triton.products.streamed import Patches, Streamed
from tsengine.backends.triton.products.vectors import Bias, ByColumns, ByRows
from tsengine.backends.triton.tile import Layout, Tiling
from tsengine.backends.triton.tile.tiling import DOT, THIN
from tsengine.layers.stages import Stage


def matrix_of(stage: Stage, name: str, tiling: Tiling) -> Matrix:
    """A kernel's taps lie side by side."""
    block = stage.parameters[name]
    columns = block.size // block.shape[0]
    return Matrix(tiling, block.offset, block.shape[0], columns, columns, fixed=block.fixed)


def bias_of(stage: Stage, name: str, tiling: Tiling) -> Matrix | None:
    return matrix_of(stage, name, tiling) if name in stage.parameters else None


def held(matrix: Matrix, layout: Layout) -> Product:
    """One that takes its input from registers."""
    if layout.tiling.narrow or matrix.columns <= min(THIN, matrix.height):
        return _placed(ByColumns(matrix), layout)
    if matrix.height <= THIN:
        return _placed(ByRows(matrix.transposed), layout)
    return _placed(Split(matrix), layout)


def loading(matrix: Matrix, patches: Patches, stage: Stage, layout: Layout) -> Product:
    """One that loads its input from scratch."""
    if layout.tiling.holds(stage):
        return _placed(AcrossThreads(matrix, patches), layout)
    return Streamed(matrix, patches)


def biased(biases: Sequence[Matrix], layout: Layout) -> list[Product]:
    """The term for none, one or two."""
    return [_placed(Bias(biases[0], None, *biases[1:]), layout)] if biases else []


def packed(biases: Sequence[Matrix], matrix: Matrix | None, rows: int, layout: Layout) -> Product:
    return _placed(Packed(layout.tiling, rows, tuple(biases), matrix), layout)


def packs(units: int, tiling: Tiling) -> bool:
    return tiling.tensor_cores and units > DOT


def _placed(product: Product, layout: Layout) -> Product:
    """With its place among the tile's weights, which layers that are tied share."""
    tiling = layout.tiling
    if not (tiling.narrow or (tiling.preloads and product.is_worth_preloading)):
        return product
    if product not in layout.preloaded:
        placed = replace(product, index=len(layout.preloaded))
        if layout.backward and isinstance(placed, ByColumns) and not placed.matrix.fixed:
            gradients = layout.in_registers(placed.matrix.columns, placed.matrix.height)
            placed = replace(placed, lane_gradients=gradients)
        layout.preloaded[product] = placed
    found: Product = layout.preloaded[product]
    return found
