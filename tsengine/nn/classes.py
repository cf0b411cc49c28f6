"""One module under two classes."""

from typing import Any, TypeVar

from torch import nn

Module = TypeVar("Module", bound=nn.Module)


class _Unannounced(nn.Module):
    def __init_subclass__(cls) -> None:
        """Hides the user's own, which may register each subclass by name or demand arguments."""


def subclass(kind: type, members: dict[str, Any], mixin: type) -> Any:
    """A subclass of the same name. An attribute that is set on it is set on `kind`."""
    metaclass: Any = type(kind)
    made = None

    class Forwarding(metaclass):  # type: ignore[misc]
        def __setattr__(cls, name: str, value: Any) -> None:
            metaclass.__setattr__(kind if cls is made else cls, name, value)

    made = Forwarding(
        kind.__name__, (_Unannounced, mixin, kind), {"__module__": __name__, **members}
    )
    return made


def alias(module: nn.Module, kind: type[Module]) -> Module:
    """The same parameters, children, hooks, mode and attributes, under another class."""
    other = object.__new__(kind)
    object.__setattr__(other, "__dict__", module.__dict__)
    return other
