"""Models from elsewhere, as networks."""

from tsengine.importers.keras_model import from_keras
from tsengine.importers.refusal import UnsupportedModel
from tsengine.importers.torch_module import from_torch

__all__ = ["UnsupportedModel", "from_keras", "from_torch"]
