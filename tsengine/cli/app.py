"""The `tsengine` program and its commands."""

import atexit
import gc

import typer

from tsengine.cli.commands.backtest import backtest
from tsengine.cli.commands.check import check
from tsengine.cli.commands.fit import fit
from tsengine.cli.commands.forecast import forecast
from tsengine.cli.commands.info import info
from tsengine.cli.commands.rollout import rollout
from tsengine.cli.typer_adapter import command

app = typer.Typer(
    help="Forecasts the time series in a table with small neural networks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # Python's own traceback shows no variable's value
)
for function in (forecast, backtest, fit, rollout, check, info):
    app.command()(command(function))


def main() -> None:
    atexit.register(gc.freeze)  # or Python would search all of torch for garbage as it exits
    app(prog_name="tsengine")
