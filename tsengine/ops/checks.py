"""Argument checks that several ops share.

Those on shapes and types run on fake tensors too. Those that read values say so.
"""

from collections.abc import Sequence
from numbers import Integral
from typing import overload

import torch
from torch import Tensor

from tsengine.backends.memory import require_tensor_memory
from tsengine.errors import InputError
from tsengine.ops import devices

Indices = Tensor | Sequence[int]
_FLOATS = (torch.float32, torch.float64)


def check_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, got {type(value).__name__}")


def check_integers(**values: object) -> None:
    """torch would truncate some kinds of number, and give an obscure error for others."""
    for name, value in values.items():
        if type(value) is not int and (
            type(value) is bool or not isinstance(value, (Integral, torch.SymInt))
        ):
            raise TypeError(f"{name} must be an integer, got {value!r}")


@overload
def as_indices(values: Indices, like: Tensor) -> Tensor: ...
@overload
def as_indices(values: None, like: Tensor) -> None: ...
def as_indices(values: Indices | None, like: Tensor) -> Tensor | None:
    """Integers as int64 on the device of `like`. Other numbers stay, for the op to reject."""
    indices = as_integers(values)
    return None if indices is None else devices.to_device("an index", indices, like)


def as_integers(values: Indices | None) -> Tensor | None:
    """As `as_indices`, but not moved: on the host, an op checks them without synchronising."""
    if values is None:
        return None
    indices = devices.as_tensor(values)
    is_integer = not (indices.is_floating_point() or indices.is_complex())
    if (is_integer and indices.dtype != torch.bool) or indices.numel() == 0:
        return indices.long()
    return indices


def check_float(name: str, tensor: Tensor) -> None:
    if tensor.dtype not in _FLOATS:
        raise TypeError(f"{name} has dtype {tensor.dtype}: convert it to float32 or float64")


def check_same_type(name: str, tensor: Tensor, other_name: str, other: Tensor) -> None:
    if tensor.dtype != other.dtype:
        raise TypeError(
            f"{name} has dtype {tensor.dtype} but {other_name} has {other.dtype}: "
            "convert one of them with .to()"
        )
    if not (tensor.is_cpu and other.is_cpu) and tensor.device != other.device:
        raise _wrong_device(name, tensor, other)


def check_indices(name: str, tensor: Tensor, like: Tensor, *, or_host: bool = False) -> None:
    if tensor.dtype != torch.int64:
        raise TypeError(f"{name} must hold integers (int64), got dtype {tensor.dtype}")
    if not (or_host and tensor.is_cpu) and tensor.device != like.device:
        raise _wrong_device(name, tensor, like)


def _wrong_device(name: str, tensor: Tensor, other: Tensor) -> InputError:
    return InputError(f"{name} is on {tensor.device}, but other arguments on {other.device}")


def check_shape(name: str, tensor: Tensor, *expected: int | str) -> None:
    """A word in `expected` names an axis of any size."""
    shape = tensor.shape
    if len(shape) == len(expected):
        for axis, wanted in enumerate(expected):
            if type(wanted) is not str and shape[axis] != wanted:
                break
        else:
            return
    raise InputError(f"{name} must have shape [{', '.join(map(str, expected))}], got {list(shape)}")


def check_at_least(name: str, value: int, low: int) -> None:
    if value < low:
        raise InputError(f"{name} must be at least {low}, got {value}")


def check_weights(weights: Tensor, parameters: int, data_name: str, data: Tensor) -> None:
    check_float(data_name, data)
    check_same_type(data_name, data, "the weights", weights)
    check_shape("weights", weights, "models", parameters)


def check_memory(what: str, size: Sequence[int], like: Tensor) -> None:
    """Call it before reading values: an expanded view can be larger than memory.

    An empty axis counts as one, since checks and kernels still work along the others.
    """
    require_tensor_memory(what, [length or 1 for length in size] if 0 in size else size, like)


def check_gradient(name: str, gradient: Tensor, size: Sequence[int], like: Tensor) -> None:
    """It has the type and shape of the result."""
    check_same_type(name, gradient, "the input", like)
    check_shape(name, gradient, *size)


def check_gradient_memory(**inputs: Tensor | None) -> None:
    for name, tensor in inputs.items():
        if tensor is not None:
            check_memory(f"the gradient of {name}", tensor.shape, tensor)


def check_model_index(model_index: Tensor | None, models: int, count: int, like: Tensor) -> None:
    """Each of `count` series has one of the models."""
    if model_index is not None:
        check_indices("model_index", model_index, like, or_host=True)
        check_shape("model_index", model_index, count)
    elif models != 1 and models != count:
        raise InputError(
            f"there are {models} models for {count} series: "
            "give one model, one for each series, or a model_index"
        )


def checked_model_index(model_index: Tensor | None, weights: Tensor) -> Tensor | None:
    """Needs data: the index, in range and on the device of the weights."""
    if model_index is None:
        return None
    check_range("model_index", model_index, len(weights), "models")
    return devices.to_device("model_index", model_index, weights)


def check_range(name: str, indices: Tensor, count: int, things: str) -> None:
    """Needs real data, not a fake tensor."""
    if devices.capturing(indices):
        inside = (indices >= 0) & (indices < count)
        devices.assert_on_replay(inside, f"{name} is out of range for {count} {things}")
    elif indices.numel():
        for extreme in map(int, indices.aminmax()):
            if not 0 <= extreme < count:
                raise IndexError(f"{name} holds {extreme}, out of range for {count} {things}")


def count_series(
    name: str, series: Tensor, offsets: Tensor | None, *, or_host: bool = False
) -> tuple[int, int | None]:
    """The number of series, and of channels if they have that axis."""
    if offsets is None:
        axes, count, forms = series.dim() - 1, 0, "[series, time] or [series, time, channels]"
    else:
        check_offsets(offsets, offsets if or_host and offsets.is_cpu else series)
        axes, count, forms = series.dim(), -1, "[time] or [time, channels], as offsets are given"
    if axes not in (1, 2):
        raise InputError(f"{name} must have shape {forms}; got {list(series.shape)}")
    count += (series if offsets is None else offsets).shape[0]
    return count, series.shape[-1] if axes == 2 else None


def check_offsets(offsets: Tensor, like: Tensor) -> None:
    check_indices("offsets", offsets, like)
    check_shape("offsets", offsets, "series + 1")
    check_at_least("the number of offsets", offsets.shape[0], 1)


def check_offset_ends(offsets: Tensor, total: int) -> None:
    """Needs data: the offsets run from 0 to `total`."""
    if devices.capturing(offsets):
        spans = (offsets[0] == 0) & (offsets[-1] == total)
        devices.assert_on_replay(spans, f"offsets must run from 0 to {total}")
        return
    first, last = int(offsets[0]), int(offsets[-1])
    if (first, last) != (0, total):
        raise InputError(
            f"offsets must start at 0 and end at the number of values ({total}), so that they "
            f"hold one entry more than there are series; they run from {first} to {last}"
        )


def ragged_lengths(offsets: Tensor) -> Tensor:
    """Needs data: the length of each series."""
    check_memory("the lengths between offsets", offsets.shape, offsets)
    if devices.capturing(offsets):
        devices.assert_on_replay(offsets[1:] >= offsets[:-1], "offsets must not decrease")
    elif (found := first_true(offsets[1:] < offsets[:-1])) is not None:
        (i,) = found
        raise InputError(f"offsets decrease from {offsets[i]} to {offsets[i + 1]} at series {i}")
    return offsets.diff()


def first_true(mask: Tensor) -> tuple[int, ...] | None:
    """Needs data: the index of the first true value, if there is one."""
    if not mask.any():
        return None
    return tuple(map(int, torch.unravel_index(mask.byte().argmax(), mask.shape)))
