"""`from_keras`. This module does not import Keras."""

from collections.abc import Sequence

from tsengine.engine import Network
from tsengine.engine.origin import framework_of, keras_tensors
from tsengine.importers.build_network import build_network
from tsengine.importers.errors import Call, check_call
from tsengine.importers.scalers import Scaler
from tsengine.layers.architecture import Role


def from_keras(
    model: object,
    *,
    window: int | None = None,
    call: Call | None = None,
    scaler: Scaler | None = None,
    target_scaler: Scaler | None = None,
    roles: Sequence[Role] | None = None,
) -> Network:
    """Converts a Keras model to a network with a copy of its weights, as `from_torch` does.

    Args:
        model: A Keras 3 model, Sequential or functional. A second input holds the channels with
            the role "future" for the steps after the window.
        window: The number of steps, for a model whose input leaves it open.
        call: `call(m, x)` picks the forecast, as in `lambda m, x: m(x)[:, -1]`. `m` stands for the
            model, and takes and gives torch tensors with any backend.
        scaler, target_scaler: As in `from_torch`.
        roles: For each channel "target", "future" or "past", where not all are targets. A 2-D
            input is a window of one channel, unless `roles` has an entry for each of its columns.

    >>> import keras
    >>> model = keras.Sequential([keras.Input((7, 1)), keras.layers.GRU(8)])
    >>> from_keras(model).layers
    (GRU(units=8, biases=2), Last())
    """
    if framework_of(model) != "keras":
        raise TypeError(f"model must be a Keras 3 model, got {type(model).__name__}")
    check_call(call)
    from tsengine.importers.keras.model import import_model

    imported = import_model(model, window, call, roles)
    tensors = keras_tensors(model)
    return build_network(imported, "keras", tensors, tensors.keys(), scaler, target_scaler, roles)
