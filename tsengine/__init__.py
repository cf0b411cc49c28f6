"""Compiled kernels for small neural time-series forecasters.

Names load on first use, so that importing the package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tsengine import jobs, layers, metrics, models, nn, ops
    from tsengine.backends import backend, instruction_set, instruction_sets
    from tsengine.data import read
    from tsengine.engine import Fit, Network, load, rollout, stack, train
    from tsengine.forecast import Forecaster
    from tsengine.importers import UnsupportedModel, from_keras, from_torch
    from tsengine.nn import accelerate, explain

__all__ = [
    "Fit",
    "Forecaster",
    "Network",
    "UnsupportedModel",
    "accelerate",
    "backend",
    "explain",
    "from_keras",
    "from_torch",
    "instruction_set",
    "instruction_sets",
    "jobs",
    "layers",
    "load",
    "metrics",
    "models",
    "nn",
    "ops",
    "read",
    "rollout",
    "stack",
    "train",
]

_PACKAGE_OF = {
    "backend": "backends",
    "instruction_set": "backends",
    "instruction_sets": "backends",
    "Forecaster": "forecast",
    "read": "data",
    "Fit": "engine",
    "Network": "engine",
    "load": "engine",
    "rollout": "engine",
    "stack": "engine",
    "train": "engine",
    "UnsupportedModel": "importers",
    "from_keras": "importers",
    "from_torch": "importers",
    "accelerate": "nn",
    "explain": "nn",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tsengine' has no attribute {name!r}")
    package = import_module(f"tsengine.{_PACKAGE_OF.get(name, name)}")
    globals()[name] = getattr(package, name) if name in _PACKAGE_OF else package
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
