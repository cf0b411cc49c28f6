"""Compiled kernels for small neural time-series forecasters.

Names load on first use, so that importing the package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tsengine import layers, models, ops
    from tsengine.backends import backend, instruction_set, instruction_sets
    from tsengine.engine import Network, load, rollout, stack
    from tsengine.importers import from_torch

__all__ = [
    "Network",
    "backend",
    "from_torch",
    "instruction_set",
    "instruction_sets",
    "layers",
    "load",
    "models",
    "ops",
    "rollout",
    "stack",
]

_PACKAGE_OF = {
    "backend": "backends",
    "instruction_set": "backends",
    "instruction_sets": "backends",
    "Network": "engine",
    "load": "engine",
    "rollout": "engine",
    "stack": "engine",
    "from_torch": "importers",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tsengine' has no attribute {name!r}")
    package = import_module(f"tsengine.{_PACKAGE_OF.get(name, name)}")
    globals()[name] = getattr(package, name) if name in _PACKAGE_OF else package
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
