"""The `tsengine` program and its commands."""

import atexit
import gc

import typer

from tsengine.cli.backtest import backtest
from tsengine.cli.check import check
from tsengine.cli.fit import fit
from tsengine.cli.forecast import forecast
from tsengine.cli.groups import command
from tsengine.cli.info import info
from tsengine.cli.rollout import rollout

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
