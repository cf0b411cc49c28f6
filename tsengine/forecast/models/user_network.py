"""Whether a network of the user's own can serve a forecaster."""

from tsengine.data import Table
from tsengine.engine import Network
from tsengine.errors import InputError, option
from tsengine.forecast.settings import ForecasterSettings


def check_given(network: Network, settings: ForecasterSettings, table: Table) -> None:
    roles = ("target", *["future"] * len(table.inputs))
    if network.roles != roles or table.static:
        raise InputError(
            f"a network of your own must have the roles {list(roles)}: the target, then each of "
            f"{option('inputs')}, and no {option('static')}. This one has {network.roles}"
        )
    if network.untrained:
        return
    if settings.members not in (None, len(network)) or (len(network) > 1 and not settings.members):
        raise InputError(
            f"the network holds {len(network)} trained model(s), which have no ids to join series "
            f"by: pass {option('members', len(network))} to average them, or use tsengine.rollout"
        )
    for name in ("per_series", "steps", "point"):
        if getattr(settings, name) and not settings.retrain:
            raise InputError(
                f"{option(name)} applies to a trained network only with {option('retrain', True)}"
            )
