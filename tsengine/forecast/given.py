"""Whether a network of the user's own can serve a forecaster."""

from tsengine.data import Table
from tsengine.engine import Network
from tsengine.forecast.settings import Settings


def check_given(network: Network, settings: Settings, table: Table) -> None:
    roles = ("target", *["future"] * len(table.inputs))
    if network.roles != roles or table.static:
        raise ValueError(
            f"a network of your own must have the roles {list(roles)}: the target, then each of "
            f"inputs=, and no static=. This one has {network.roles}"
        )
    if network.untrained:
        return
    if settings.members not in (None, len(network)) or (len(network) > 1 and not settings.members):
        raise ValueError(
            f"the network holds {len(network)} trained model(s), which have no ids to join series "
            f"by: pass members={len(network)} to average them, or use tsengine.rollout"
        )
    for name in ("per_series", "steps", "point"):
        if getattr(settings, name) and not settings.retrain:
            raise ValueError(f"{name}= applies to a trained network only with retrain=True")
