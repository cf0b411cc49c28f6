"""A trained network of the user's, straight on the rollout kernel and on a GPU if there is one.

On the CPU its forecasts have the bits of `FittedModel.forecast`.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from tsengine.data import Panel
from tsengine.data.arrays import Floats, Ints
from tsengine.engine import Network, rollout
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.models.members import Neural
from tsengine.forecast.preprocess.history import History
from tsengine.forecast.results import path_seeds
from tsengine.jobs.request import JobRequest


def own_network(model: FittedModel) -> Network | None:
    """The network that gives a series its whole forecast in the data's units, if one does."""
    if not model.whole_window or len(model.ensembles) != 1:
        return None
    [ensemble] = model.ensembles
    [member] = ensemble.members
    if not isinstance(member, Neural) or member.network is None:
        return None
    copies = member.effort.copies if member.effort else len(member.network)
    return member.network if copies == 1 else None


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def forecasts(
    model: FittedModel,
    panel: Panel,
    series: Ints,
    origins: Ints,
    future: Floats | None,
    request: JobRequest,
) -> Iterator[tuple[Ints, dict[str, Floats]]]:
    """Some rows and their columns. Those that need a baseline or follow a gap are left out."""
    network, window, h = own_network(model), model.whole_window, model.periods.h
    assert network is not None
    weights = network.weights.detach().to(device())
    network = Network.from_weights(network.spec, weights).requires_grad_(False)
    history, keyed = History(panel, model.periods.lag), model.ensembles[0].labels is not None
    places = model.ensembles[0].places_of(panel)[series] if keyed else np.zeros_like(series)
    served = np.flatnonzero((history.lengths(series, origins) >= window) & (places >= 0))
    floors = np.where(model.keeps_positive(history, series, origins), 0, -np.inf)

    width = model.periods.reach if model.features.count else window
    for part, context in model.contexts(history, series[served], origins[served], width, future):
        rows = served[part]
        values = torch.from_numpy(context.values[:, -window:, None]).to(weights)
        inputs = torch.from_numpy(context.inputs[:, -window - h :]).to(weights)
        ahead = partial(
            rollout,
            network,
            torch.cat([values, inputs[:, :window]], dim=2),
            h,
            state="window",
            model_index=torch.from_numpy(places[rows]) if keyed else None,
            future=inputs[:, window:] if model.features.count else None,
        )
        point = ahead()[..., 0].cpu().numpy()
        columns = {"forecast": np.maximum(point, floors[rows, None]) + 0.0}  # never -0.0
        if request.noise is not None:
            shares = ahead(
                paths=request.path_count,
                noise=request.noise,
                seed=torch.from_numpy(path_seeds(panel.seeds[series[rows]], request.seed)),
                quantiles=request.quantiles,
                bounds=(torch.from_numpy(floors[rows]), None),
            )
            by_share = shares[..., 0].cpu().double().numpy().swapaxes(0, 1)
            columns.update(zip(request.quantile_names, by_share, strict=True))
        if not (sound := np.isfinite(point).all(axis=1) & context.observed[:, -1]).all():
            rows, columns = rows[sound], {name: column[sound] for name, column in columns.items()}
        yield rows, columns
