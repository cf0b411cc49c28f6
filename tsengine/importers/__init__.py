"""Models from elsewhere, as networks."""

from tsengine.importers.refusal import UnsupportedModel
from tsengine.importers.torch_module import from_torch

__all__ = ["UnsupportedModel", "from_torch"]
