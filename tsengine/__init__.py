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
    from tsengine.forecast import Forecaster, compare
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
    "compare",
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

_EXPORTS = {
    "backends": ["backend", "instruction_set", "instruction_sets"],
    "data": ["read"],
    "engine": ["Fit", "Network", "load", "rollout", "stack", "train"],
    "errors": ["InputError"],
    "forecast": ["Forecaster", "compare"],
    "importers": ["UnsupportedModel", "from_keras", "from_torch"],
    "nn": ["accelerate", "explain"],
}
_PACKAGE_OF = {name: package for package, names in _EXPORTS.items() for name in names}
# Imported bottom-up. Python locks a module before its package, so a thread that imports a
# submodule could otherwise see it half-loaded while another thread imports the package.
_DEPENDENCIES = {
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
    for lower in _DEPENDENCIES.get(package, ()):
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
