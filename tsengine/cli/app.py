"""The `tsengine` program and its commands."""

import typer

app = typer.Typer(
    help="Forecasts the time series in a table with small neural networks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # Python's own traceback shows no variable's value
)


@app.callback()
def _program() -> None:
    pass


def main() -> None:
    app(prog_name="tsengine")
