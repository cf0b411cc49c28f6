"""How each ATen op changes a flow. Importing a module here enters its handlers in the table."""

from tsengine.importers.handlers import (
    activations,
    arithmetic,
    conv,
    dense,
    modes,
    recurrent,
)
from tsengine.importers.handlers.table import HANDLERS

__all__ = ["HANDLERS", "activations", "arithmetic", "conv", "dense", "modes", "recurrent"]
