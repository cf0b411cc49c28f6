"""What the commands say to people. Nothing here reads markup, since ids may look like it."""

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


def plain(text: str) -> Text:
    """With control characters spelled out, so that a file's cells cannot drive the terminal."""
    return Text(_CONTROL.sub(lambda found: repr(found[0])[1:-1], text))


def say(label: str, message: str, style: str) -> None:
    """On one line, so that it can be searched for and its options copied."""
    stderr.print(Text.assemble((f"{label}: ", style), plain(message)), soft_wrap=True)


def show(facts: Mapping[str, str], console: Console = stderr) -> None:
    """Labels beside their texts. A terminal wraps them, and a log gets a line for each."""
    if not console.is_terminal:
        for label, text in facts.items():
            console.print(plain(f"{label:<11} {text}"), soft_wrap=True)
        return
    table = Table.grid(padding=(0, 1))
    table.add_column(style="bold", min_width=11, no_wrap=True)
    table.add_column(overflow="fold")
    for label, text in facts.items():
        table.add_row(plain(label), plain(text))
    console.print(table)
