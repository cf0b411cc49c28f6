"""A graph that is an affine map of a flat input: its matrix, and which outputs read which inputs.

Both are found by running it on unit vectors in float64, so no pair of layers needs a rule.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tsengine.backends.base import Batch
from tsengine.backends.passes.rewriter import Rewriter
from tsengine.backends.reference import ReferenceBackend
from tsengine.layers import Graph, Weight
from tsengine.layers.base import ParameterSpec

_UNIT = 2.0**100  # the length of a unit vector, beside which no bias rounds anything away
_CHUNK_VALUES = 1 << 21

Forward = Callable[[Batch], Tensor]
IN_TORCH: Forward = ReferenceBackend().forward


class Group(NamedTuple):
    """Outputs that all depend on just these inputs."""

    inputs: NDArray[np.int64]
    outputs: NDArray[np.int64]


def matrix_and_bias(affine: Graph, weights: Tensor, forward: Forward) -> tuple[Tensor, Tensor]:
    """[outputs, inputs] and [outputs], for one model's float64 `weights`."""
    bias = forward(Batch(affine, weights.new_zeros(1, *affine.input[:2]), weights)).flatten()
    matrix = (_on_unit_vectors(affine, weights, _UNIT, forward) - bias) / _UNIT
    return matrix.where(bias.isfinite(), 0).T, bias  # a mask may add an infinity


def groups_of(affine: Graph) -> list[Group]:
    """Its outputs, by the inputs from which a NaN reaches them."""
    reads = _on_unit_vectors(*_with_random_weights(affine), torch.nan, IN_TORCH).isnan().T.numpy()
    outputs: dict[bytes, list[int]] = {}
    for output, row in enumerate(reads):
        outputs.setdefault(row.tobytes(), []).append(output)
    return [Group(np.flatnonzero(reads[own[0]]), np.array(own)) for own in outputs.values()]


def share_a_matrix(affine: Graph, groups: list[Group]) -> bool:
    """Each entry is a polynomial in the weights. If two agree on random ones, they are equal."""
    if len({(len(inputs), len(outputs)) for inputs, outputs in groups}) > 1:
        return False
    matrix, bias = (
        part.numpy() for part in matrix_and_bias(*_with_random_weights(affine), IN_TORCH)
    )
    maps = np.stack([np.column_stack([matrix[np.ix_(o, i)], bias[o]]) for i, o in groups])
    return np.allclose(maps, maps[0], rtol=1e-12, atol=0)


def probe_values(affine: Graph) -> int:
    """The cost of one unit vector, in values, each worth about 64 of a product's multiply-adds."""
    return sum(stage.output.size for stage in affine.stages) + affine.multiply_adds // 64


def _on_unit_vectors(affine: Graph, weights: Tensor, length: float, forward: Forward) -> Tensor:
    """[inputs, outputs]."""
    inputs, outputs = torch.arange(affine.input.width, device=weights.device), []
    for chunk in inputs.split(max(1, _CHUNK_VALUES // probe_values(affine))):
        x = weights.new_zeros(len(chunk), len(inputs)).masked_fill(chunk[:, None] == inputs, length)
        outputs.append(forward(Batch(affine, x[:, None], weights)).flatten(1))
    return torch.cat(outputs)


def _with_random_weights(affine: Graph) -> tuple[Graph, Tensor]:
    """Each constant becomes weights of its own, as it may be any function of the real ones.

    A row of a matrix sums to about one, so that no term of a deep run is lost beside the others.
    """
    new, generator = Rewriter(affine), np.random.default_rng(0)
    offsets: dict[ParameterSpec | int, int] = {}
    values: list[NDArray[np.float64]] = [np.empty(0)]

    def drawn(key: ParameterSpec | int, block: ParameterSpec) -> ParameterSpec:
        if key not in offsets:
            offsets[key] = sum(map(len, values))
            values.append(generator.uniform(0.5, 1.5, block.size) * block.shape[0] / block.size)
        return replace(block, offset=offsets[key])

    for position, stage in list(enumerate(affine.stages))[1:]:
        if stage.reads_input:
            own = {name: drawn(block, block) for name, block in stage.parameters.items()}
            new.moved[position] = new.add(stage.layer, [new.moved[x] for x in stage.sources], own)
        else:
            steps, width, _ = stage.output
            own = {"weight": drawn(position, ParameterSpec((stage.output.size,)))}
            new.moved[position] = new.add(Weight(width, steps), [], own)
    return new.finish(), torch.from_numpy(np.concatenate(values))[None]
