"""The `Network` class, and rollout, training and model files for it."""

from tsengine.engine.loading import load
from tsengine.engine.network import Network, stack
from tsengine.engine.rollouts import rollout
from tsengine.engine.training import Fit, train

__all__ = ["Fit", "Network", "load", "rollout", "stack", "train"]
