"""Quantiles of sample paths, sorted a few forecasts at a time."""

import math
from dataclasses import replace
from itertools import product

import torch
from torch import Tensor

from tsengine.backends.base import Rollout
from tsengine.backends.triton.drivers.rollout import rollout

_VALUES_AT_ONCE = 1 << 25  # in the paths being sorted, unless one series and origin has more


def quantiles(job: Rollout) -> Tensor:
    count, origins = job.size[0], 1 if job.origins is None else job.origins.shape[1]
    members, values = len(job.weights) if job.ensemble else 1, job.steps * len(job.chain.targets)
    result = job.history.new_empty(job.size)
    out = result.view(count, members, origins, len(job.quantiles), values)

    forecasts = max(1, _VALUES_AT_ONCE // (members * job.paths * values))
    rows, columns = max(1, forecasts // origins), min(origins, forecasts)
    for row, column in product(range(0, count, rows), range(0, origins, columns)):
        series, some = slice(row, row + rows), slice(column, column + columns)
        paths = rollout(_part(job, series, some)).flatten(3).unflatten(2, (-1, job.paths))
        ranked = paths.sort(dim=3).values  # NaN comes last
        for place, level in enumerate(job.quantiles):
            rank = level * (job.paths - 1)
            below, above = ranked[:, :, :, math.floor(rank)], ranked[:, :, :, math.ceil(rank)]
            between = below.lerp(above, rank % 1)
            out[series, :, some, place] = between.masked_fill(
                ranked[:, :, :, -1].isnan(), torch.nan
            )
    return result


def _part(job: Rollout, rows: slice, origins: slice) -> Rollout:
    part = replace(job)
    for name in ("model_index", "future", "low", "high", "noise", "seeds"):
        if (tensor := getattr(job, name)) is not None:
            setattr(part, name, tensor[rows])
    if job.origins is not None:
        part.origins = job.origins[rows, origins]
    if job.offsets is None:
        part.history = job.history[rows]
    else:
        part.offsets = job.offsets[rows.start : rows.stop + 1]
    if not job.ensemble and job.model_index is None and len(job.weights) > 1:
        part.weights = job.weights[rows]
    return part
