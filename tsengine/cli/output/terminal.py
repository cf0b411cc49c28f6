"""Prints messages and summaries. Rich's markup is off, since ids may look like it."""

import re
from collections.abc import Mapping

from rich.console import Console
from rich.table import Table
from rich.text import Text


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with the status of bad input


stdout = _Console(markup=False, emoji=False, highlight=False)
stderr = _Console(markup=False, emoji=False, highlight=False, stderr=True)

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def _escape(text: str) -> Text:
    """Escapes control characters, so that a file's cells cannot control the terminal."""
    return Text(_CONTROL.sub(lambda found: repr(found[0])[1:-1], text))


def print_message(label: str, message: str, style: str) -> None:
    """On one line, so that it can be searched for and its options copied."""
    stderr.print(Text.assemble((f"{label}: ", style), _escape(message)), soft_wrap=True)


def show(summary: Mapping[str, str], console: Console = stderr) -> None:
    """Labels beside their texts, skipping empty ones. A terminal wraps them; a log does not."""
    summary = {label: text for label, text in summary.items() if text}
    if not console.is_terminal:
        for label, text in summary.items():
            console.print(_escape(f"{label:<11} {text}"), soft_wrap=True)
        return
    table = Table.grid(padding=(0, 1))
    table.add_column(style="bold", min_width=11, no_wrap=True)
    table.add_column(overflow="fold")
    for label, text in summary.items():
        table.add_row(_escape(label), _escape(text))
    console.print(table)
