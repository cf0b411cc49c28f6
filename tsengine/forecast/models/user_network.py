"""A user's own `Network` as the model: its checks, and the fast path for a pretrained one."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from tsengine.data import Panel, Table
from tsengine.data.arrays import Floats, Ints
from tsengine.engine import Network, rollout
from tsengine.errors import InputError, option
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.intervals.conformal import Calibration
from tsengine.forecast.intervals.distribution import path_seeds
from tsengine.forecast.models.network_config import TrainConfig
from tsengine.forecast.models.neural import NeuralMember
from tsengine.forecast.preprocess.history import History
from tsengine.forecast.request import ForecastRequest
from tsengine.forecast.settings import ForecasterSettings


def check_network(network: Network, settings: ForecasterSettings, table: Table) -> None:
    roles = ("target", *["future"] * len(table.inputs))
    if network.roles != roles or table.static:
        raise InputError(
            f"a network of your own must have the roles {list(roles)}: the target, then each of "
            f"{option('inputs')}, and no {option('static')}. This one has {network.roles}"
        )
    if network.untrained:
        return
    if (settings.members or 1) != len(network):
        raise InputError(
            f"the network holds {len(network)} trained model(s), which have no ids to join series "
            f"by: pass {option('members', len(network))} to average them, or use tsengine.rollout"
        )
    for name in ("per_series", "steps", "point"):
        if getattr(settings, name) and not settings.retrain:
            raise InputError(
                f"{option(name)} applies to a trained network only with {option('retrain', True)}"
            )


def with_model_per_series(model: FittedModel, network: Network, labels: list[str]) -> FittedModel:
    """`model`, fitted with `network[0]`, changed to forecast series `labels[i]` by `network[i]`."""
    [ensemble] = model.ensembles
    [member] = ensemble.members
    assert isinstance(member, NeuralMember)
    one_copy = TrainConfig(copies=1, steps=0, batch_size=0, lr=0)
    members = [replace(member, train_config=one_copy, network=network)]
    calibration = Calibration.none(model.periods.h)
    ensemble = replace(ensemble, members=[*members], calibration=calibration, labels=labels)
    return replace(model, ensembles=[ensemble])


def has_fast_path(model: FittedModel) -> bool:
    """Whether each series' forecast is the output of a single pretrained network."""
    members = [member for ensemble in model.ensembles for member in ensemble.members]
    return (
        len(members) == 1
        and isinstance(member := members[0], NeuralMember)
        and member.pretrained
        and member.copies == 1
    )


def fast_path(
    model: FittedModel,
    panel: Panel,
    series: Ints,
    origins: Ints,
    request: ForecastRequest,
    future: Floats | None,
    device: str,
) -> Iterator[tuple[Ints, dict[str, Floats]]]:
    """Batches of rows with their forecasts, and with their quantiles if `request` has noise.

    It computes no statistics of the series, and on the CPU gives the bits of `model.forecast`.
    Rows that need the baseline or end in a gap are left out.
    """
    [ensemble], h = model.ensembles, model.periods.h
    [member] = ensemble.members
    assert isinstance(member, NeuralMember)
    network = member.require_network()
    network = Network.from_weights(network.spec, network.weights.detach().to(device))
    member = replace(member, network=network.requires_grad_(False))
    history, window = History(panel, model.periods.lag), network.window
    per_series = ensemble.labels is not None
    index = ensemble.label_index(panel)[series] if per_series else np.zeros_like(series)
    usable = np.flatnonzero((history.lengths(series, origins) >= window) & (index >= 0))
    floors = model.floors(history, series, origins)

    # A missing input is filled from earlier ones, which may lie before the window.
    width = model.periods.context_length if model.features.count else window
    for batch, context in model.contexts(history, series[usable], origins[usable], width, future):
        rows = usable[batch]
        past, ahead = member.rollout_inputs(context.values[:, -window:], context, h)
        models = torch.from_numpy(index[rows]) if per_series else None
        run = partial(rollout, network, past, h, state="window", model_index=models, future=ahead)
        point = run()[..., 0].cpu().numpy()
        columns = {"forecast": np.maximum(point, floors[rows, None]) + 0.0}  # never -0.0
        if request.noise is not None:
            quantiles = run(
                paths=request.path_count,
                noise=request.noise,
                seed=torch.from_numpy(path_seeds(panel.seeds[series[rows]], request.seed)),
                quantiles=request.quantiles,
                bounds=(torch.from_numpy(floors[rows]), None),
            )
            by_quantile = quantiles[..., 0].cpu().double().numpy().swapaxes(0, 1)
            columns.update(zip(request.quantile_names, by_quantile, strict=True))
        if not (valid := np.isfinite(point).all(axis=1) & context.observed[:, -1]).all():
            rows, columns = rows[valid], {name: column[valid] for name, column in columns.items()}
        yield rows, columns
