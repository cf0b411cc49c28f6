"""Weight initialisation. A weight is a hash of its model's seed and its position, in any dtype."""

import math
from numbers import Real
from typing import Literal, get_args

import torch
from torch import Tensor

from tsengine.backends.reference import noise
from tsengine.errors import check_choice
from tsengine.layers import LSTM, Graph, Layer
from tsengine.layers.base import ParameterSpec, weight_views

Scheme = Literal["torch", "xavier", "keras"]
Init = Scheme | float  # a number is the standard deviation of a normal distribution

_CHUNK_SIZE = 1 << 18  # keeps the hash's temporaries in the cache


def initial_weights(graph: Graph, start: Init, seeds: Tensor, like: Tensor) -> Tensor:
    if isinstance(start, bool) or not (isinstance(start, Real) and 0 <= float(start) < math.inf):
        check_choice("start, unless it is a standard deviation,", start, get_args(Scheme))
    weights = torch.empty(len(seeds), graph.parameter_count, dtype=like.dtype)
    keys = noise.split(seeds.cpu(), 2)[:, None]
    for layer, parameters in zip(graph.layers, graph.layer_parameters, strict=True):
        for name, block in (
            weight_views(parameters, weights).items() if layer.tied_to is None else ()
        ):
            models = max(1, _CHUNK_SIZE // parameters[name].size)
            for part, part_keys in zip(block.split(models), keys.split(models), strict=True):
                part.copy_(_sample(layer, name, parameters[name], start, part_keys))
    return weights.to(like.device)


def _sample(layer: Layer, name: str, parameter: ParameterSpec, start: Init, keys: Tensor) -> Tensor:
    """[models, *shape], or something that broadcasts to it."""
    shape, is_bias = parameter.shape, len(parameter.shape) == 1
    if parameter.init_range == 0:
        return torch.tensor(parameter.init_value, dtype=torch.float64)
    positions = parameter.offset + torch.arange(parameter.size)

    if not isinstance(start, str):
        values = start * noise.normal(keys, positions)
    elif start == "keras" and is_bias:
        values = torch.zeros(1, parameter.size)
        if isinstance(layer, LSTM) and name == "bias_ih":
            values.view(LSTM.gates, -1)[1] = 1  # the forget gate
    elif start == "keras" and name == "weight_hh":
        q, r = torch.linalg.qr(noise.normal(keys, positions).unflatten(1, shape))
        values = q * r.diagonal(dim1=1, dim2=2).sign()[:, None]
    else:
        fans = math.prod(shape[1:]) + math.prod(shape[:-1])
        bound = parameter.init_range if start == "torch" or is_bias else math.sqrt(6 / fans)
        values = bound * (noise.split(keys, positions).double() / 2**63)
    return values.reshape(-1, *shape).float()
