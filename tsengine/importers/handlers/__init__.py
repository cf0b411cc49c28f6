"""How each ATen op changes a flow. Importing a module here enters its handlers in the table."""

from tsengine.importers.handlers import (  # noqa: F401
    activations,
    arithmetic,
    conv,
    dense,
    loops,
    modes,
    pooling,
    recurrent,
    reductions,
)
from tsengine.importers.handlers.table import HANDLERS

__all__ = ["HANDLERS"]
