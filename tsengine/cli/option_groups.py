"""Options that several commands share, declared once as the fields of a dataclass."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tsengine.cli.errors import reported


@dataclass(frozen=True)
class OptionGroup:
    """Each field is a Typer option, which is None unless the user gave it."""

    @property
    def given(self) -> dict[str, Any]:
        """As keyword arguments of the library, whose own defaults hold for the rest."""
        return {name: value for name, value in vars(self).items() if value not in (None, [])}


def command(function: Callable[..., None]) -> Callable[..., None]:
    """`function` for Typer: an `OptionGroup` becomes its options, and an error one message."""
    groups: dict[str, type[OptionGroup]] = {}
    options: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        if inspect.isclass(kind := parameter.annotation) and issubclass(kind, OptionGroup):
            groups[name] = kind
            options += inspect.signature(kind).parameters.values()
        else:
            options.append(parameter)

    @functools.wraps(function)
    def run(**values: Any) -> None:
        with reported(list(values)):
            gathered = {
                name: kind(**{field: values.pop(field) for field in kind.__dataclass_fields__})
                for name, kind in groups.items()
            }
            function(**values, **gathered)

    keywords = [option.replace(kind=option.KEYWORD_ONLY) for option in options]
    run.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    run.__annotations__ = {option.name: option.annotation for option in options}
    return run
