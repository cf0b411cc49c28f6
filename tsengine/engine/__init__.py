"""Networks, and what is done with them."""

from tsengine.engine.network import Network, load, stack
from tsengine.engine.rollout import rollout
from tsengine.engine.training import Fit, train

__all__ = ["Fit", "Network", "load", "rollout", "stack", "train"]
