"""The public `train`, which puts data and options into the form that the op takes."""

import warnings
from dataclasses import dataclass, fields
from typing import Literal

import torch
from torch import Tensor

from tsengine.backends.training import Loss, Optimizer, Schedule, TrainOptions, TrainStatus
from tsengine.engine import training_data
from tsengine.engine.network import Network, SupportsToNetwork, as_network
from tsengine.engine.seeds import seeds_for
from tsengine.engine.validation_split import share_out
from tsengine.errors import InputError
from tsengine.ops import checks
from tsengine.ops import train as op
from tsengine.progress import ProgressCallback, reporting_to, track

_STATUS_NAMES = [status.name.lower() for status in TrainStatus]
_FAILURES = {
    "diverged": "diverged: look for infinities, or try a lower lr= or clip=",
    "no_data": "had no target to train on",
    "unchecked": "had too few targets for validation=, and keep their last weights",
}


@dataclass(frozen=True, repr=False)
class Fit:
    """The curves are [models, periods]: the mean loss at a target, and NaN once a model has ended.

    A model's status is "trained", "stopped" (early), "diverged" or "no_data".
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
    data: Tensor | tuple[Tensor, Tensor],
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
    quantile: float = 0.5,
    reduction: Literal["mean", "sum"] = "mean",
    optimizer: Optimizer = "adam",
    lr: float = 1e-3,
    schedule: Schedule = "constant",
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    momentum: float = 0.0,
    weight_decay: float = 0.0,
    clip: float | None = None,
    validation: float = 0,
    patience: int | None = None,
    progress: bool | ProgressCallback = True,
) -> Fit:
    """Trains a copy of each of the network's models, with the whole loop in one kernel call.

    `data` is series, [N, T] or [N, T, C], in which NaN is missing; or a tuple of rows `(X, y)`.

    Args:
        epochs, steps: The budget of each model; give one. A period, which ends with a point on the
            loss curves, is an epoch or a hundredth of `steps`.
        batch_size: None takes all of a model's examples at once.
        shuffle: Anew in each epoch, "once", or not at all.
        seed: Of the shuffles: a number, or one for each model.
        offsets: For ragged series, laid end to end: where each starts, then the total.
        model_index: The model of each series or row. Without it, one model takes them all, or each
            series has its own.
        ensemble: Trains every model on all the data.
        unroll: Takes the loss over this many steps of a rollout, with gradients through them all.
        delta, quantile: Of the "huber" and "pinball" losses.
        reduction: Whether a batch's gradient is that of its mean loss, or of its sum.
        schedule: How the rate moves from step to step. `lr` is its highest value.
        clip: The largest norm of a model's gradient.
        validation: The last examples of each series, or the last rows, to hold out: their number
            or their share. Each model then keeps its best weights.
        patience: Stops a model after this many periods without a better validation loss.
        progress: Whether a long run shows it; or a function of the share that is done.
    """
    network = as_network(network)
    given = locals()
    recipe = TrainOptions(**{setting.name: given[setting.name] for setting in fields(TrainOptions)})
    if patience is not None and not validation:
        raise InputError("patience= watches the validation loss: give validation= too")
    if ensemble and model_index is not None:
        raise InputError("ensemble=True trains every model on all the data: leave out model_index")

    weights = network.weights.detach()
    found, owners = _examples(network, data, offsets, model_index, ensemble, recipe)
    spans = share_out(found, len(weights), owners, validation)
    seeds = seeds_for(seed, len(weights), weights, by_row=bool(ensemble))
    with track("Training", progress) as callback, reporting_to(callback):
        weights, losses, validation_losses, codes = op.train(
            found.inputs, found.targets, weights, network.spec, recipe.to_json(), *spans, seeds
        )
    if callable(progress):
        progress(1.0)
    status = [_STATUS_NAMES[code] for code in codes.tolist()]
    _warn_of_failures(status, validation_losses if validation else None)
    trained = Network.from_weights(network.spec, weights, network.start)
    return Fit(trained, losses, validation_losses if validation else None, status)


def _examples(
    network: Network,
    data: Tensor | tuple[Tensor, Tensor],
    offsets: checks.Indices | None,
    model_index: checks.Indices | None,
    ensemble: bool,
    recipe: TrainOptions,
) -> tuple[training_data.Examples, Tensor | None]:
    """The examples, and the model of each group of them unless all models get all."""
    weights, rows = network.weights, isinstance(data, tuple) and len(data) == 2
    first = data[0] if rows else data
    checks.check_tensor("X" if rows else "data, unless it is a tuple (X, y),", first)
    assert isinstance(first, Tensor)
    checks.check_weights(weights, weights.shape[1], "the data", first)
    index, starts = checks.as_indices(model_index, first), checks.as_indices(offsets, first)
    if rows:
        checks.check_tensor("y", data[1])
        if starts is not None:
            raise InputError("offsets= applies to series, and not to the rows of (X, y)")
        if index is None and len(network) > 1 and not ensemble:
            raise InputError(f"{len(network)} models on rows need model_index= or ensemble=True")
    count = sum(first.shape[:1]) if rows else checks.count_series("series", first, starts)[0]
    if not ensemble:
        checks.check_model_index(index, weights, count)
        checks.check_model_values(index, weights)

    own = None if ensemble or len(network) == 1 else torch.arange(len(network), device=first.device)
    if rows:
        return training_data.from_rows(network, first, data[1], index, recipe), own
    return training_data.from_series(
        network, first, starts, recipe
    ), own if index is None else index


def _warn_of_failures(status: list[str], validation_losses: Tensor | None) -> None:
    if validation_losses is not None:
        pairs = zip(status, validation_losses[:, 0].isnan().tolist(), strict=True)
        status = [
            "unchecked" if name == "trained" and unscored else name for name, unscored in pairs
        ]
    for name, outcome in _FAILURES.items():
        if name in status:
            message = f"{status.count(name):,} of {len(status):,} models {outcome}"
            warnings.warn(
                f"{message}. The first is {status.index(name)}", RuntimeWarning, stacklevel=3
            )
