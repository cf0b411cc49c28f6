"""One module under several classes."""

from typing import Any, TypeVar

from torch import nn

Module = TypeVar("Module", bound=nn.Module)


class _Unannounced(nn.Module):
    def __init_subclass__(cls) -> None:
        """Hides the user's own, which may register each subclass by name or demand arguments."""


def subclass(kind: type, members: dict[str, Any], *mixins: type) -> Any:
    """A subclass of the same name."""
    bases = (*mixins, kind) if issubclass(kind, _Unannounced) else (_Unannounced, *mixins, kind)
    return type(kind.__name__, bases, {"__module__": __name__, **members})


def users_class(module: nn.Module) -> type:
    """The module's class, or the one that `subclass` has made it from."""
    bases = type(module).__bases__
    return bases[-1] if _Unannounced in bases else type(module)


def alias(module: nn.Module, kind: type[Module]) -> Module:
    """The same parameters, children, hooks, mode and attributes, under another class."""
    other = object.__new__(kind)
    object.__setattr__(other, "__dict__", module.__dict__)
    return other
