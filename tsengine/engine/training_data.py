"""Training examples from series or from rows (X, y), as views and not copies."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from tsengine.backends.training import TrainOptions
from tsengine.engine.inputs import as_input
from tsengine.engine.network import Network
from tsengine.errors import InputError
from tsengine.ops import checks
from tsengine.ops.train import steps_fed_back

_CHUNK_SIZE = 1 << 20


@dataclass
class TrainingData:
    """Group g, one series or one model's rows, is `counts[g]` examples from `first_rows[g]` on."""

    inputs: Tensor  # [examples, steps, channels]
    targets: Tensor  # [examples, output steps, values]
    first_rows: Tensor
    counts: Tensor
    overlap: int = 0  # how many later examples share a target with each


def from_series(
    network: Network, series: Tensor, offsets: Tensor | None, options: TrainOptions
) -> TrainingData:
    """Every sliding window with a full horizon after it, up to the last that has a target."""
    window = network.window
    values, offsets = _flat_series(network, series, offsets)
    targets, steps, horizon = _targets(network, values, options)
    width, fed_back = targets.shape[1], steps_fed_back(network.architecture, options.unroll)
    ahead = max(horizon, fed_back + network.future_steps)  # the steps that follow a window

    inputs, first_rows, ends = values, offsets[:-1], offsets[1:]
    if math.isnan(values.sum()):  # examples start once each channel has had a value
        inputs = _forward_fill(values)
        for channel in values.unbind(1):
            first_rows = first_rows.maximum(_first_true(~channel.isnan(), offsets[:-1]))
        has_target = ~targets.isnan().all(1)
        last = len(values) - 1 - _first_true(has_target.flip(0), len(values) - ends)
        ends = ends.minimum(last + ahead + steps - 1)
    counts = (ends - first_rows).sub_(window + ahead - 1).clamp_(min=0)
    if not counts.any():
        raise InputError(
            f"no series has the {window + ahead} values that one example needs: "
            f"a window of {window} and {ahead} to forecast"
        )
    rows = len(values) - window - ahead + 1
    return TrainingData(
        inputs.unfold(0, window + fed_back + network.future_steps, 1).mT[:rows],
        targets[window - steps + 1 :].as_strided((rows, steps, horizon * width), (width, width, 1)),
        first_rows.clamp(max=rows),  # even where a series has no example
        counts,
        overlap=steps + horizon - 2,
    )


def _flat_series(network: Network, series: Tensor, offsets: Tensor | None) -> tuple[Tensor, Tensor]:
    """Contiguous values [time, channels], and offsets."""
    count, channels = checks.count_series("series", series, offsets)
    if (1 if channels is None else channels) != network.channels:
        raise InputError(
            f"the network reads {network.channels} channel(s), which come last in series; "
            f"got shape {list(series.shape)}"
        )
    if offsets is None:
        offsets = torch.arange(count + 1, device=series.device).mul_(series.shape[1])
    else:
        checks.check_offset_ends(offsets, len(series))
        checks.ragged_lengths(offsets)
    return series.detach().contiguous().view(-1, network.channels), offsets


def _targets(network: Network, values: Tensor, options: TrainOptions) -> tuple[Tensor, int, int]:
    """The target values, the number of window steps that have a loss, and the horizon."""
    architecture = network.architecture
    architecture.require_roles()
    graph, channels = architecture.graph, list(architecture.graph.targets)
    targets = values if len(channels) == values.shape[1] else values[:, channels].contiguous()
    # A layer that reads the whole window would leak their targets to earlier steps.
    causal = not graph.output.flat and graph.why_whole_window is None
    steps = network.window if causal and options.unroll is None else 1

    if options.loss != "cross_entropy":
        if architecture.outputs % len(channels):
            raise InputError(
                f"the network's {architecture.outputs} outputs are not whole steps of "
                f"{len(channels)} targets"
            )
        if any(len(set(options.quantiles[k :: len(channels)])) > 1 for k in range(len(channels))):
            raise InputError(
                "on series, a network's outputs are successive steps, and quantile= gives them "
                "different levels: train on rows (X, y), with the target repeated for each level"
            )
        return targets, steps, options.unroll or architecture.outputs // len(channels)
    if len(channels) == architecture.outputs > 1:  # one-hot
        missing = targets.isnan().any(1, keepdim=True)
        targets = targets.argmax(1, keepdim=True).to(targets).masked_fill(missing, torch.nan)
    elif len(channels) != 1:
        raise InputError(
            "loss='cross_entropy' needs one target channel of class numbers, or one for each "
            f"class; the network has {architecture.outputs} outputs and {len(channels)} targets"
        )
    _check_classes(targets, architecture.outputs)
    return targets, steps, 1


def _forward_fill(values: Tensor) -> Tensor:
    """A copy in which each NaN takes the value before it."""
    filled, size = values.clone(), max(1, _CHUNK_SIZE // values.shape[1])
    for first in range(0, len(values), size):
        part = filled[max(0, first - 1) : first + size]
        times = torch.arange(len(part), device=part.device)[:, None]
        part.copy_(part.gather(0, torch.where(part.isnan(), 0, times).cummax(0).values))
    return filled


def _first_true(flags: Tensor, starts: Tensor) -> Tensor:
    """The first true position from each of `starts` on, or else the end."""
    flags = torch.cat([flags, flags.new_ones(1)])
    rising = (flags[1:] & ~flags[:-1]).nonzero()[:, 0] + 1
    edges = torch.cat([rising, starts.new_tensor([len(flags)])])
    return torch.where(flags[starts], starts, edges[torch.searchsorted(edges, starts.contiguous())])


def from_rows(
    network: Network, x: Tensor, y: Tensor, model_index: Tensor | None, options: TrainOptions
) -> TrainingData:
    """One group, or with `model_index` one for each model."""
    if options.unroll is not None:
        raise InputError("unroll= needs series: the rows of (X, y) have no steps to feed back")
    x = as_input(network.architecture.graph, x.detach())
    checks.check_shape("X", x, "rows", *network.architecture.graph.input[:2])
    checks.check_at_least("the number of rows in X", len(x), 1)
    if (position := checks.first_true(x.isnan())) is not None:
        raise InputError(f"row {position[0]} of X has a missing value: fill it, or drop the row")
    y = _row_targets(network, y.detach(), x, options)
    if model_index is None:
        counts = torch.full((1,), len(x), device=x.device)
    else:
        order = model_index.argsort(stable=True)
        x, y, counts = x[order], y[order], model_index.bincount(minlength=len(network))
    return TrainingData(x, y, counts.cumsum(0) - counts, counts)


def _row_targets(network: Network, y: Tensor, x: Tensor, options: TrainOptions) -> Tensor:
    """`y` as [rows, steps, values]. Axes of size one may be left out, but nothing broadcasts."""
    steps, width, _ = network.architecture.graph.output
    if options.loss == "cross_entropy":
        y = y.to(x.dtype)
        _check_classes(y, width)
        width = 1
    checks.check_same_type("y", y, "X", x)
    given = [size for size in y.shape[1:] if size != 1]
    for size in ((steps, width), (1, width)):
        if y.shape[:1] == x.shape[:1] and given == [axis for axis in size if axis != 1]:
            return y.reshape(len(x), *size)
    wanted = [len(x), width] if steps == 1 else [len(x), steps, width]
    raise InputError(f"y must have shape {wanted} for this network and loss, got {list(y.shape)}")


def _check_classes(targets: Tensor, classes: int) -> None:
    valid = targets.isnan() | ((targets >= 0) & (targets < classes) & (targets == targets.round()))
    if (position := checks.first_true(~valid)) is not None:
        raise InputError(
            f"loss='cross_entropy' needs class numbers from 0 to {classes - 1}, "
            f"got {float(targets[position]):g}"
        )
