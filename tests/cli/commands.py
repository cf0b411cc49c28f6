"""Runs the command line in this process, on small tables."""

import io

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from tsengine.cli.app import app

NAIVE = "--h 3 --model seasonal_naive"


def run(line):
    result = CliRunner().invoke(app, line, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result


def printed(line):
    return pd.read_csv(io.BytesIO(run(line).stdout_bytes))


def refusal(line):
    """The one message with which the command fails."""
    result = CliRunner().invoke(app, line, catch_exceptions=False)
    assert result.exit_code == 1
    (message,) = result.stderr.splitlines()
    assert message.startswith("Error: ")
    return message


def sales(ids=("a", "b"), days=42):
    """Series n sells 100 n, and 1 to 7 more from Monday to Sunday."""
    step, dates = np.arange(days), pd.date_range("2024-01-01", periods=days)
    parts = [
        pd.DataFrame({"sku": name, "day": dates, "kg": 100.0 * number + step % 7 + 1})
        for number, name in enumerate(ids)
    ]
    return pd.concat(parts, ignore_index=True)


def save(frame, name="sales.csv"):
    frame.to_csv(name, index=False)
