"""`from_keras`. This module does not import Keras."""

import sys
from collections.abc import Sequence

from tsengine.engine import Network
from tsengine.importers.build_network import build_network
from tsengine.importers.scalers import Scaler
from tsengine.layers.architecture import Role


def from_keras(
    model: object,
    *,
    window: int | None = None,
    scaler: Scaler | None = None,
    target_scaler: Scaler | None = None,
    roles: Sequence[Role] | None = None,
) -> Network:
    """Converts a Keras model to a network with a copy of its weights, as `from_torch` does.

    Args:
        model: A Keras 3 model: Sequential, or functional with a single path.
        window: The number of steps, for a model whose input leaves it open.
        scaler, target_scaler: As in `from_torch`.
        roles: For each channel "target", "future" or "past", where not all are targets. A 2-D
            input is a window of one channel, unless `roles` has an entry for each of its columns.

    >>> import keras
    >>> model = keras.Sequential([keras.Input((7, 1)), keras.layers.GRU(8)])
    >>> from_keras(model).layers
    (GRU(units=8, biases=2), Last())
    """
    keras = sys.modules.get("keras")  # whoever has a Keras model has imported Keras
    if keras is None or not isinstance(model, keras.Model):
        raise TypeError(f"model must be a Keras 3 model, got {type(model).__name__}")
    from tsengine.importers.keras.graph import import_model

    imported = import_model(model, window, channels=None if roles is None else len(roles))
    return build_network(imported, scaler, target_scaler, roles)
