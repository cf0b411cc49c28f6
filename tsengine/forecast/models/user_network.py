"""A user's own `Network` as the model: the roles and options that it allows, and its skill."""

import numpy as np

from tsengine import metrics
from tsengine.data import Panel, Table
from tsengine.engine import Network
from tsengine.errors import InputError, option
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.preprocess.context_builder import History
from tsengine.forecast.settings import ForecasterSettings
from tsengine.forecast.status import Status

_SERIES, _ORIGINS, _RECENT = 64, 16, 64  # how much of the history tests a trained network
_TIMES_NAIVE = 3


def check_network(network: Network, settings: ForecasterSettings, table: Table) -> None:
    roles = ("target", *["future"] * len(table.inputs))
    if network.roles != roles or table.static:
        raise InputError(
            f"a network of your own must have the roles {list(roles)}: the target, then each of "
            f"{option('inputs')}, and no {option('static')}. This one has {network.roles}"
        )
    for name in ("past_inputs", "categorical"):
        if columns := getattr(table, name):
            raise InputError(
                f"a network of your own reads numbers that are known ahead, so not {columns[0]!r}, "
                f"which is among {option(name)}: leave it out, or give {option('model')} a name"
            )
    outputs = network.architecture.outputs
    if (read := (settings.h - 1) // outputs * outputs + network.future_steps) > settings.h:
        raise InputError(
            f"the network reads the inputs of {network.future_steps} steps to forecast {outputs}, "
            f"so {option('h', settings.h)} needs them for {read} steps, and a forecaster has them "
            f"only for its horizon: make {option('h')} a multiple of {outputs} and future_steps at "
            f"most {outputs}, or use tsengine.rollout"
        )
    if network.untrained:
        return
    if (settings.members or 1) != len(network):
        raise InputError(
            f"the network holds {len(network):,} trained model(s), with no ids to join series by: "
            f"pass {option('members', len(network))} to average them, list the ids in a job's "
            f"{option('model_ids')}, or use tsengine.rollout"
        )
    for name in ("per_series", "steps", "point"):
        if getattr(settings, name) and not settings.retrain:
            retrain = option("retrain", True)
            raise InputError(f"{option(name)} applies to a trained network only with {retrain}")


def check_skill(model: FittedModel, panel: Panel) -> None:
    """Refuses a network that is used as it is, if it cannot have been trained on such data.

    That is so if, on most series, its one-step errors are several times naive's and also larger
    than those of the recent mean.
    """
    if not (window := model.pretrained_window):
        return
    history = History(panel)
    room = history.lengths(np.arange(len(panel)), panel.ends) - window
    chosen = history.sample(np.flatnonzero(room > 0), _SERIES)
    if not len(chosen):
        return
    origins = panel.ends[chosen, None] - 1 - np.arange(_ORIGINS) % room[chosen, None]
    at = np.repeat(chosen, _ORIGINS), origins.ravel()
    forecast = model.forecast(panel, *at, intervals=False)
    ran = np.isin(forecast.status, [Status.OK, Status.FLOORED])
    actual = np.where(ran, history.actuals(*at, 1)[:, 0], np.nan)
    point = forecast.point[:, 0]
    errors = metrics.mae(actual.reshape(origins.shape), point.reshape(origins.shape), axis=1)

    context = history.context(chosen, panel.ends[chosen], _RECENT)
    recent = np.where(context.unpadded, context.values, np.nan)
    naive = np.nanmean(abs(np.diff(recent)), axis=1)
    spread = np.nanmean(abs(recent - np.nanmean(recent, axis=1, keepdims=True)), axis=1)
    tested = ~np.isnan(errors) & (naive > 0)
    failed = tested & (errors > np.maximum(_TIMES_NAIVE * naive, spread))
    if 2 * failed.sum() > tested.sum():
        times = np.median(errors[failed] / naive[failed])
        raise InputError(
            f"on the history, the network's errors are {times:,.0f} times those of a naive "
            "forecast, so it is untrained, or was trained in other units. To have it trained "
            "here, pass or save network.repeat(1), which has new initial weights; or import it "
            "with its scaler"
        )
