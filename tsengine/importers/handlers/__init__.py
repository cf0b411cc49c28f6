"""A handler for each supported ATen op. The Keras importer calls the same functions."""

from tsengine.importers.handlers import (  # noqa: F401 (importing a module registers its handlers)
    activations,
    arithmetic,
    cell_loops,
    conv,
    dense,
    pooling,
    recurrent,
    reductions,
    train_mode,
)
from tsengine.importers.handlers.registry import HANDLERS

__all__ = ["HANDLERS"]
