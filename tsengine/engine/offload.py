"""Runs an op on a GPU for data on the host. A rollout goes a chunk of series at a time."""

import math
from collections import deque
from collections.abc import Callable
from copy import copy
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from tsengine.backends.base import RolloutCall
from tsengine.engine.transfers import CPU, Transfers, transfers_to
from tsengine.ops import checks
from tsengine.ops import rollout as rollout_op
from tsengine.ops import train as train_op
from tsengine.ops.rollout_shape_checks import check_shapes
from tsengine.ops.rollout_value_checks import check_values

#: Of a chunk's inputs and forecasts together: enough short series to fill a large GPU.
CHUNK_BYTES = 32 << 20
_BY_SERIES = ("origins", "model_index", "future", "low", "high", "noise", "seeds")
#: The op checks these on the host, without waiting for the GPU, and then sends them itself.
_INDICES = ("offsets", "origins", "model_index")


def train_on(device: torch.device, *arguments: Any) -> tuple[Tensor, ...]:
    """The train op. Each epoch reads all the data in a new order, so they are sent whole."""
    if device == CPU:
        return tuple(train_op.train(*arguments))
    with transfers_to(device) as transfers:
        return tuple(train_op.train(*(_upload(transfers, one) for one in arguments)))


@torch.no_grad()
def rollout_on(device: torch.device, history: Tensor, weights: Tensor, *options: Any) -> Tensor:
    """The rollout op, with its result on the host. The weights may be anywhere."""
    options = tuple(one.cpu() if isinstance(one, Tensor) else one for one in options)
    weights = weights.detach() if weights.device == device else weights.detach().cpu()
    if device == CPU:
        forecasts: Tensor = rollout_op.rollout(history, weights, *options)
        return forecasts

    # The whole call is checked first, so that an error names a series by its own row.
    placeholder = history.new_empty(()).expand(weights.shape)
    call = check_shapes(RolloutCall(history, placeholder, *options))
    checks.check_memory("the forecasts", call.size, history)
    check_values(call)
    call.weights, forecasts = weights, history.new_empty(call.size)
    if forecasts.numel():
        with transfers_to(device) as transfers:
            _stream(call, transfers, forecasts)
    return forecasts


def _stream(call: RolloutCall, transfers: Transfers, forecasts: Tensor) -> None:
    """While a chunk's kernels run, the host stores the chunk before and sends the one after."""
    is_fleet = len(call.weights) > 1 and not call.ensemble
    if not (by_chunk := is_fleet and call.weights.is_cpu and call.weights.nbytes > CHUNK_BYTES):
        call.weights = _upload(transfers, call.weights)
    pending: deque[Callable[[], object]] = deque()
    for first, end in pairwise(_boundaries(call, by_chunk)):
        chunk = _chunk(call, first, end, by_chunk)
        arguments = [
            getattr(chunk, name) if name in _INDICES else _upload(transfers, getattr(chunk, name))
            for name in rollout_op.ARGUMENTS
        ]
        pending.append(transfers.download(rollout_op.rollout(*arguments), forecasts[first:end]))
        if len(pending) > 1:
            pending.popleft()()
    pending.pop()()


def _upload(transfers: Transfers, argument: Any) -> Any:
    on_host = isinstance(argument, Tensor) and argument.is_cpu
    return transfers.upload(argument) if on_host else argument


def _boundaries(call: RolloutCall, with_weights: bool) -> list[int]:
    """The first series of each chunk, and then their number. Chunks are about equal in bytes."""
    count, history = call.size[0], call.history
    tensors = [getattr(call, name) for name in _BY_SERIES] + [call.weights] * with_weights
    each = math.prod(call.size[1:]) * history.element_size()
    each += sum(tensor[0].nbytes for tensor in tensors if tensor is not None)
    total = history.nbytes + count * each
    chunks = min(count, math.ceil(total / CHUNK_BYTES))
    if call.offsets is None:
        return [count * number // chunks for number in range(chunks + 1)]
    before = call.offsets * history[0].nbytes + each * torch.arange(count + 1, device=CPU)
    shares = before.new_tensor([total * number // chunks for number in range(chunks + 1)])
    return sorted(set(torch.searchsorted(before, shares).tolist()))


def _chunk(call: RolloutCall, first: int, end: int, only_its_models: bool) -> RolloutCall:
    """The call for the series from `first` to `end`."""
    chunk = copy(call)
    for name in _BY_SERIES:
        if (tensor := getattr(call, name)) is not None:
            setattr(chunk, name, tensor[first:end])
    if call.offsets is None:
        chunk.history = call.history[first:end]
    else:
        start, stop = int(call.offsets[first]), int(call.offsets[end])
        chunk.history = call.history[start:stop]
        chunk.offsets = call.offsets[first : end + 1] - start
    if len(call.weights) > 1 and not call.ensemble:
        chunk.local = True  # even if it is left with one model
        if chunk.model_index is None:
            chunk.weights = call.weights[first:end]
        elif only_its_models:
            used, chunk.model_index = chunk.model_index.unique(return_inverse=True)
            chunk.weights = call.weights[used]
    return chunk
