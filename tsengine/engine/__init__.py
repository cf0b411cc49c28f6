"""Networks, and what is done with them."""

from tsengine.engine.network import Network, load, stack
from tsengine.engine.rolling import rollout

__all__ = ["Network", "load", "rollout", "stack"]
