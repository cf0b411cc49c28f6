"""A user's own `Network` as the model: the roles and options that it allows."""

from tsengine.data import Table
from tsengine.engine import Network
from tsengine.errors import InputError, option
from tsengine.forecast.settings import ForecasterSettings


def check_network(network: Network, settings: ForecasterSettings, table: Table) -> None:
    roles = ("target", *["future"] * len(table.inputs))
    if network.roles != roles or table.static:
        raise InputError(
            f"a network of your own must have the roles {list(roles)}: the target, then each of "
            f"{option('inputs')}, and no {option('static')}. This one has {network.roles}"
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
