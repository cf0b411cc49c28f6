"""Ways to mutate a call of an op. Each changes its arguments in place, and says what it did."""

import json
import math

import torch
from torch import Tensor

from tests.hardening.fuzzing import FLOATS, INTEGERS, mutate_json

DTYPES = [torch.float16, torch.float32, torch.float64, torch.complex64]
DTYPES += [torch.bool, torch.uint8, torch.int32, torch.int64]
SIZES = [0, 0, 1, 1, 2, 3, 33, 4097, 2**50, 2**50, 2**55]


def mutate(rng, call):
    tensors = [name for name, value in call.items() if isinstance(value, Tensor)]
    others = [name for name, value in call.items() if not isinstance(value, Tensor | None)]
    kind = rng.random()
    if kind < 0.25 or not tensors:
        name = rng.choice(others)
        call[name] = _other(rng, call[name])
        return f"{name} = {call[name]!r}"
    name = rng.choice(tensors)
    if kind < 0.5 and call[name].dim():
        old, new = rng.choice(call[name].shape), rng.choice(SIZES)
        for each in tensors:
            for axis, size in enumerate(call[each].shape):
                if size == old:
                    call[each] = _resized(call[each], axis, new)
        return f"every axis of {old} becomes {new}"
    if kind < 0.55:
        absent = [name for name, value in call.items() if value is None and name != "paths"]
        target = rng.choice([*tensors, *(name for name in absent if name != "quantiles")])
        call[target] = call[name]
        return f"{target} is {name}"
    change = rng.choice(_CHANGES)
    if call[name].numel() > 10**6:
        return "nothing"
    call[name] = change(rng, call[name])
    return f"{change.__name__} of {name}"


def _other(rng, value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return rng.choice(INTEGERS)
    if isinstance(value, list):
        choices = [True, False] if value and isinstance(value[0], bool) else FLOATS
        return rng.choices(choices, k=rng.choice([1, 2, 9]))
    if not value.startswith("{") or value == "{}":
        return rng.choice(["", "tanh", "gru", "lstm", "\0"])
    mutate_json(rng, document := json.loads(value))
    return json.dumps(document)


def _resized(tensor, axis, size):
    """Without memory for the new size: it repeats the first slice."""
    shape = [*tensor.shape[:axis], size, *tensor.shape[axis + 1 :]]
    if size <= tensor.shape[axis]:
        return tensor.narrow(axis, 0, size)
    if tensor.shape[axis] == 0 or math.prod(n or 1 for n in shape) >= 2**63:
        return tensor
    return tensor.narrow(axis, 0, 1).expand(shape)


def _size(rng, tensor):
    tensor = torch.atleast_1d(tensor)
    axis = rng.randrange(tensor.dim())
    return _resized(tensor, axis, rng.choice([*SIZES, max(0, tensor.shape[axis] - 1)]))


def _rank(rng, tensor):
    lower = tensor[0] if tensor.dim() and len(tensor) else tensor
    return rng.choice([tensor[None], tensor[..., None], tensor.flatten(), lower])


def _dtype(rng, tensor):
    return torch.ones_like(tensor, dtype=rng.choice(DTYPES))


def _values(rng, tensor):
    values = tensor.flatten().clone()
    if tensor.dtype in (torch.float32, torch.float64, torch.int64) and len(values):
        odd = FLOATS + INTEGERS if tensor.is_floating_point() else INTEGERS
        place = rng.choice([0, -1, rng.randrange(len(values)), slice(None)])
        wide = torch.float64 if tensor.is_floating_point() else torch.int64
        values[place] = torch.tensor(rng.choice(odd), dtype=wide).to(tensor.dtype)
    return values.view(tensor.shape)


def _strides(rng, tensor):
    """Gaps, overlaps and repeats, in a storage that ends with the last element."""
    strides = [
        rng.choice([0, 1, 2, 7, stride] if size > 1 else [0, 2**31, 2**62])
        for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    ]
    if not tensor.numel():
        return tensor
    offset = rng.choice([0, 1, 3])
    last = offset + sum((size - 1) * step for size, step in zip(tensor.shape, strides, strict=True))
    storage = tensor.flatten()[torch.arange(last + 1) % tensor.numel()]
    return storage.as_strided(tensor.shape, strides, offset)


_CHANGES = [_size, _size, _rank, _dtype, _values, _values, _values, _strides, _strides]
