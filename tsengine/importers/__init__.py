"""Converts torch and Keras models to networks."""

from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.keras.convert import from_keras
from tsengine.importers.torch.convert import from_torch

__all__ = ["UnsupportedModel", "from_keras", "from_torch"]
