"""Quantiles of sample paths, sorted a few forecasts at a time."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from itertools import product

from torch import Tensor

from tsengine.backends.base import RolloutCall

_MAX_VALUES = 1 << 25  # in the paths being sorted, unless one series and origin has more


def quantiles(
    call: RolloutCall, every_path: Callable[[RolloutCall], Tensor], levels: Sequence[float]
) -> Tensor:
    count, origins = call.size[0], 1 if call.origins is None else call.origins.shape[1]
    members = len(call.weights) if call.ensemble else 1
    values = call.steps * len(call.graph.targets)
    result = call.history.new_empty(call.size)
    out = result.view(count, members, origins, len(levels), values)

    forecasts = max(1, _MAX_VALUES // (members * call.path_count * values))
    rows, columns = max(1, forecasts // origins), min(origins, forecasts)
    for row, column in product(range(0, count, rows), range(0, origins, columns)):
        series, chunk = slice(row, row + rows), slice(column, column + columns)
        paths = every_path(_part(call, series, chunk)).flatten(3)
        ranked = paths.unflatten(2, (-1, call.path_count)).sort(dim=3).values
        has_nan = ranked[:, :, :, -1].isnan()  # NaN sorts last
        for position, level in enumerate(levels):
            rank = level * (call.path_count - 1)
            below, above = ranked[:, :, :, math.floor(rank)], ranked[:, :, :, math.ceil(rank)]
            between = below.lerp(above, rank % 1)
            out[series, :, chunk, position] = between.masked_fill(has_nan, math.nan)
    return result


def _part(call: RolloutCall, rows: slice, origins: slice) -> RolloutCall:
    part = copy(call)
    for name in ("model_index", "future", "low", "high", "noise", "seeds"):
        if (tensor := getattr(call, name)) is not None:
            setattr(part, name, tensor[rows])
    if call.origins is not None:
        part.origins = call.origins[rows, origins]
    if call.offsets is None:
        part.history = call.history[rows]
    else:
        part.offsets = call.offsets[rows.start : rows.stop + 1]
    if not call.ensemble and call.model_index is None and len(call.weights) > 1:
        part.weights = call.weights[rows]
    return part
