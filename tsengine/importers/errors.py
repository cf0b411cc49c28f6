"""The error for a model that cannot be imported, and checks that torch and Keras share."""

from collections.abc import Callable
from typing import Any

from tsengine.errors import InputError

#: The user's `call=`, which takes the model and its inputs.
Call = Callable[..., Any]


class UnsupportedModel(InputError):
    """The model computes something that tsengine's layers cannot. The message lists the ops.

    >>> te.from_torch(torch.nn.Linear(7, 1), torch.zeros(2, 7), call=lambda m, x: m(x).erf())
    Traceback (most recent call last):
    tsengine.importers.errors.UnsupportedModel: cannot import Linear: erf: this op is not supported
    """


def check_call(call: object) -> None:
    if not (call is None or callable(call)):
        raise TypeError(f"call must be a function such as lambda m, x: m(x)[0], got {call!r}")


def require(**settings: tuple[object, object]) -> None:
    """Each setting is a pair: the model's value, and the only supported one."""
    for name, (seen, only) in settings.items():
        if seen != only:
            raise UnsupportedModel(f"it has {name}={seen!r}, but only {name}={only!r} is supported")
