"""`train`: checks data and options, and calls the train op."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Literal, cast

import torch
from torch import Tensor

from tsengine.backends.training import Loss, Optimizer, Schedule, TrainOptions, TrainStatus
from tsengine.engine import training_data
from tsengine.engine.arrays import Array, as_tensor, is_single_series
from tsengine.engine.network import Network, SupportsToNetwork, as_network
from tsengine.engine.offload import train_on
from tsengine.engine.seeds import seeds_for
from tsengine.engine.transfers import Device, check_on_host, resolve_device
from tsengine.engine.validation_split import split_examples
from tsengine.errors import InputError
from tsengine.layers import Graph
from tsengine.ops import checks
from tsengine.ops import train as op
from tsengine.progress import ProgressCallback, reporting_to, track

_ADAMW_DECAY = 0.01  # the default of torch.optim.AdamW
_STATUS_NAMES = [status.name.lower() for status in TrainStatus]
_FAILURES = {
    "diverged": "diverged: look for infinities, or try a lower lr= or clip=",
    "no_data": "had no target to train on",
    "unvalidated": "had too few targets for validation=, and keep their last weights",
}


@dataclass(frozen=True, repr=False)
class Fit:
    """The result of `train`: the trained `network`, its loss curves and each model's `status`.

    The curves are [models, periods]: the mean loss per target, and NaN once a model has stopped.
    A status is "trained", "stopped" (early), "diverged" or "no_data".

    >>> fit = train(te.Network(7, [te.layers.Dense(1)]), torch.rand(10, 50), epochs=3)
    >>> fit.losses.shape, fit.status
    (torch.Size([1, 3]), ['trained'])
    """

    network: Network
    losses: Tensor
    validation_losses: Tensor | None
    status: list[str]

    def __repr__(self) -> str:
        counts = {name: self.status.count(name) for name in _STATUS_NAMES}
        return f"Fit({', '.join(f'{n:,} {name}' for name, n in counts.items() if n)})"


def train(
    network: Network | SupportsToNetwork,
    data: Array | tuple[Array, Array],
    *,
    epochs: int | None = None,
    steps: int | None = None,
    batch_size: int | None = 128,
    shuffle: bool | Literal["once"] = True,
    seed: int | checks.Indices = 0,
    offsets: checks.Indices | None = None,
    model_index: checks.Indices | None = None,
    ensemble: bool = False,
    unroll: int | None = None,
    loss: Loss = "mse",
    delta: float = 1.0,
    quantile: float | Sequence[float] = 0.5,
    reduction: Literal["mean", "sum"] = "mean",
    optimizer: Optimizer = "adam",
    lr: float = 1e-3,
    schedule: Schedule = "constant",
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    momentum: float = 0.0,
    weight_decay: float | None = None,
    clip: float | None = None,
    validation: float = 0,
    patience: int | None = None,
    progress: bool | ProgressCallback = True,
    warn: bool = True,
    device: Device | None = None,
) -> Fit:
    """Trains a copy of each of the network's models, with the whole loop in one kernel call.

    `data` is series, [N, T] or [N, T, C], in which NaN is missing; a single series without the
    first axis; or a tuple of rows `(X, y)`. Each is a tensor or a NumPy array.

    Args:
        epochs, steps: How long each model trains; give one. The loss curves have a point for each
            period: an epoch, or a hundredth of `steps`.
        batch_size: None takes all of a model's examples at once.
        shuffle: In each epoch, "once", or not at all.
        seed: For shuffling: a number, or one for each model.
        offsets: For ragged series, concatenated: where each starts, then the total.
        model_index: The model of each series or row. Without it, one model takes them all, or each
            series has its own.
        ensemble: Trains every model on all the data.
        unroll: Takes the loss over this many steps of a rollout, with gradients through them all.
        delta: For the "huber" loss.
        quantile: For the "pinball" loss: one level, or a level for each output of a step.
        reduction: Whether a batch's gradient is that of its mean loss, or of its sum.
        schedule: The learning rate schedule. `lr` is its peak.
        weight_decay: By default as in `torch.optim`: 0.01 for "adamw", and otherwise 0.
        clip: Clips each model's gradient to this norm.
        validation: The last examples of each series, or the last rows, to hold out: their number
            or their fraction. Each model then keeps its best weights.
        patience: Early stopping, after this many periods without a better validation loss.
        progress: Whether a long run shows a progress bar, or a callback for the fraction done.
        warn: Whether models that diverge or lack data give a warning, beside their status.
        device: Where to run, such as "cuda", for data on the host. The result is on the network's.

    >>> net = te.Network(7, [te.layers.Flatten(), te.layers.Dense(1)])
    >>> train(net.repeat(10), torch.rand(10, 50), epochs=3)  # a model for each series
    Fit(10 trained)
    """
    network = as_network(network)
    if weight_decay is None:
        weight_decay = _ADAMW_DECAY if optimizer == "adamw" else 0.0
    given = locals()
    options = TrainOptions(**{field.name: given[field.name] for field in fields(TrainOptions)})
    if patience is not None and not validation:
        raise InputError("patience= watches the validation loss: give validation= too")
    _check_trainable(network.architecture.graph)
    if ensemble and model_index is not None:
        raise InputError("ensemble=True trains every model on all the data: leave out model_index")

    home, run = network.weights.device, op.train
    if device is not None:  # the examples are laid out on the host
        for part in data if isinstance(data, tuple) else [data]:
            check_on_host("data", part)
        run = partial(train_on, resolve_device(device))
        network = network.with_weights(network.weights.cpu())
    weights = network.weights.detach()
    examples, model_of_group = _training_data(
        network, data, offsets, model_index, ensemble, options
    )
    tables = split_examples(examples, len(weights), model_of_group, validation)
    seeds = seeds_for(seed, len(weights), weights, by_row=bool(ensemble))
    settings = options.to_json()
    with track("Training", progress) as callback, reporting_to(callback):
        leading = examples.inputs, examples.targets, weights, network.spec, settings
        results = run(*leading, *tables, seeds, network.local)
    weights, losses, validation_losses, codes = (result.to(home) for result in results)
    if callable(progress):
        progress(1.0)
    status = [_STATUS_NAMES[code] for code in codes.tolist()]
    if warn:
        _warn_of_failures(status, validation_losses if validation else None)
    trained = network.with_weights(weights)
    return Fit(trained, losses, validation_losses if validation else None, status)


def _check_trainable(graph: Graph) -> None:
    """A network that has no weights at all still gives its losses, as a baseline."""
    unfrozen = graph.fixed_count < graph.parameter_count
    if not graph.stages[-1].trainable and (unfrozen or any(layer.frozen for layer in graph.layers)):
        raise InputError(
            "there is nothing to train: each weight is frozen, or no gradient reaches it. "
            "If the network is imported, is its forecast detached, or made under torch.no_grad()?"
        )


def _training_data(
    network: Network,
    data: Array | tuple[Array, Array],
    offsets: checks.Indices | None,
    model_index: checks.Indices | None,
    ensemble: bool,
    options: TrainOptions,
) -> tuple[training_data.TrainingData, Tensor | None]:
    """The examples, and each group's model, or None if every model trains on every group."""
    weights, rows = network.weights, isinstance(data, tuple) and len(data) == 2
    name = "X" if rows else "data, unless it is a tuple (X, y),"
    # Examples are read in random order, which is slow from the columns of a pandas frame.
    first = as_tensor(name, data[0] if rows else cast(Array, data), weights, order="C")
    if not rows and offsets is None and is_single_series(first, network.channels):
        first = first[None]
    checks.check_weights(weights, weights.shape[1], "the data", first)
    index, starts = checks.as_indices(model_index, first), checks.as_indices(offsets, first)
    if rows:
        if starts is not None:
            raise InputError("offsets= applies to series, and not to the rows of (X, y)")
        if index is None and len(network) > 1 and not ensemble:
            raise InputError(f"{len(network)} models on rows need model_index= or ensemble=True")
    count = sum(first.shape[:1]) if rows else checks.count_series("series", first, starts)[0]
    if not ensemble:
        checks.check_model_index(index, len(weights), count, weights)
        checks.checked_model_index(index, weights)

    own = None if ensemble or len(network) == 1 else torch.arange(len(network), device=first.device)
    if rows:
        y = as_tensor("y", data[1], weights, order="C")
        return training_data.from_rows(network, first, y, index, options), own
    examples = training_data.from_series(network, first, starts, options)
    return examples, own if index is None else index


def _warn_of_failures(status: list[str], validation_losses: Tensor | None) -> None:
    if validation_losses is not None:
        pairs = zip(status, validation_losses[:, 0].isnan().tolist(), strict=True)
        status = ["unvalidated" if nan and name == "trained" else name for name, nan in pairs]
    for name, outcome in _FAILURES.items():
        if name in status:
            count, first = status.count(name), status.index(name)
            message = f"{count:,} of {len(status):,} models {outcome}. The first is {first}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
