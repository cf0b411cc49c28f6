"""Options that several commands share, declared once as the attributes of a class."""

import functools
import inspect
from collections.abc import Callable, Iterator
from inspect import Parameter
from typing import Any, TypeGuard, get_type_hints

from typer import Option

from tsengine.cli.errors import report_errors


class OptionGroup:
    """Each annotated attribute is a Typer option, which is None unless given, or another group."""

    def __init__(self, **values: Any) -> None:
        for name, kind in get_type_hints(type(self)).items():
            setattr(self, name, kind(**values) if _is_group(kind) else values.get(name))

    @property
    def given(self) -> dict[str, Any]:
        """As keyword arguments of the library, whose own defaults hold for the rest."""
        given: dict[str, Any] = {}
        for name, value in vars(self).items():
            given |= value.given if isinstance(value, OptionGroup) else {name: value}
        return {name: value for name, value in given.items() if value not in (None, [])}


def help_panel(title: str) -> Callable[[str, str], Any]:
    """Declares options under a heading of `--help`, each by its metavar or its flags, and text."""

    def declare(usage: str, text: str) -> Any:
        flags, metavar = ([usage], None) if usage.startswith("--") else ([], usage)
        return Option(None, *flags, metavar=metavar, help=text, rich_help_panel=title)

    return declare


def command(function: Callable[..., None]) -> Callable[..., None]:
    """`function` for Typer: an `OptionGroup` becomes its options, and bad input one message."""
    own = inspect.signature(function).parameters.values()

    @functools.wraps(function)
    def run(**values: Any) -> None:
        with report_errors(list(values)):
            values |= {p.name: p.annotation(**values) for p in own if _is_group(p.annotation)}
            function(**{parameter.name: values[parameter.name] for parameter in own})

    options = [option for parameter in own for option in _flatten(parameter)]
    run.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    run.__annotations__ = {option.name: option.annotation for option in options}
    return run


def _flatten(parameter: Parameter) -> Iterator[Parameter]:
    if not _is_group(group := parameter.annotation):
        yield parameter.replace(kind=Parameter.KEYWORD_ONLY)
        return
    for name, kind in get_type_hints(group).items():
        default = getattr(group, name, None)
        yield from _flatten(parameter.replace(name=name, default=default, annotation=kind))


def _is_group(kind: object) -> TypeGuard[type[OptionGroup]]:
    return inspect.isclass(kind) and issubclass(kind, OptionGroup)
