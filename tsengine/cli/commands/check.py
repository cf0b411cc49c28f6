"""`tsengine check`."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument

from tsengine.cli.options import InputOptions
from tsengine.cli.output.terminal import show, stdout
from tsengine.cli.startup import importing
from tsengine.errors import InputError, option


def check(
    file: Annotated[Path, Argument(metavar="FILE", help="A table, or a saved model.")],
    table: InputOptions,
) -> None:
    """Says how a table is read or which option it needs, or verifies a saved model."""
    with importing():
        from tsengine.cli.input_table import InputTable
        from tsengine.cli.output import summary

    if _is_model(file := Path(os.path.expanduser(file))):
        if flags := ", ".join(map(option, table.given)):
            raise InputError(f"{file} is a model, to which {flags} cannot apply")
        from tsengine.cli import model_loading

        show(model_loading.describe_file(file), stdout)
        return
    try:
        data = InputTable.open(file, table.columns, table.file, table.time)
    except InputError:
        with suppress(InputError):  # which would be the same error
            show(summary.list_columns(file, table.file) if file.is_file() else {}, stdout)
        raise
    show(summary.describe_table(data) | summary.describe_contents(data), stdout)


def _is_model(file: Path) -> bool:
    """A safetensors file starts with the size of its JSON header, in eight bytes."""
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        return opened.read(9)[4:] == b"\0\0\0\0{" or file.suffix == ".safetensors"
