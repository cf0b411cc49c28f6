from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from tsengine.importers.special_values import SpecialValue

Read = TypeVar("Read", bound=Callable[..., Any])


class Handler(NamedTuple):
    read: Callable[..., Any]
    operands: int  # how many of its leading arguments may depend on the input
    takes: tuple[type[SpecialValue], ...]  # what it gets as it is, and not as a flow


HANDLERS: dict[str, Handler] = {}


def reads(
    *ops: str, operands: int = 1, takes: tuple[type[SpecialValue], ...] = ()
) -> Callable[[Read], Read]:
    """Enters a function as the handler of these ATen ops, and of their in-place forms.

    It takes the op's arguments, with a `TracedValue` for each that depends on the input. It raises
    `UnsupportedModel` with the reason if the engine cannot follow.
    """

    def enter(read: Read) -> Read:
        HANDLERS.update(dict.fromkeys(ops, Handler(read, operands, takes)))
        return read

    return enter
