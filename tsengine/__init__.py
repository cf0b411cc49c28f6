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
    from tsengine.errors import InputError
    from tsengine.forecast import Forecaster
    from tsengine.importers import UnsupportedModel, from_keras, from_torch
    from tsengine.nn import accelerate, explain

__all__ = [
    "Fit",
    "Forecaster",
    "InputError",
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
    "InputError": "errors",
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
# Python locks a module before its package. So a thread that entered a package by one of its
# modules could find that half-loaded, while another thread was importing the package itself.
_BUILT_ON = {
    "backends": ["layers"],
    "ops": ["backends"],
    "engine": ["ops"],
    "importers": ["engine"],
    "nn": ["importers"],
    "models": ["layers"],
    "forecast": ["engine", "data"],
    "jobs": ["forecast"],
}


def _load(package: str) -> Any:
    for lower in _BUILT_ON.get(package, ()):
        _load(lower)
    return import_module(f"tsengine.{package}")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tsengine' has no attribute {name!r}")
    package = _load(_PACKAGE_OF.get(name, name))
    globals()[name] = getattr(package, name) if name in _PACKAGE_OF else package
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
