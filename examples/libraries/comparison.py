"""What the two examples share: generated series, and a check and a timing beside the library."""

import logging
import os
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Ray and the Hugging Face client, which the libraries depend on, report usage unless told not to.
os.environ.update(RAY_USAGE_STATS_ENABLED="0", HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1")
logging.disable(logging.INFO)  # Lightning describes the machine on every call
warnings.filterwarnings("ignore", ".*(LeafSpec|pin_memory|val_check_steps|across ranks)")

Floats = NDArray[np.float32]

SERIES, LENGTH, WINDOW, HORIZON, ORIGINS = 100, 400, 48, 12, 100
TRAINING_LENGTH = LENGTH - HORIZON - ORIGINS + 1  # so the backtest is on values after the fit
TRAINING_STEPS = 30
TRAINER: dict[str, Any] = {
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "enable_progress_bar": False,
}
_TOLERANCE = 1e-5  # of a series' largest forecast: float32 rounding
_ROUNDS = 3


def hourly_series() -> Floats:
    """[SERIES, LENGTH]: a constant, sparse counts, and noisy daily cycles at levels up to 1,000."""
    rng = np.random.default_rng(0)
    level, phase = 10 ** rng.uniform(0, 3, (SERIES, 1)), rng.uniform(0, 24, (SERIES, 1))
    cycle = np.sin(2 * np.pi * (np.arange(LENGTH) + phase) / 24)
    values = level * (1 + 0.3 * cycle + rng.normal(0, 0.05, cycle.shape))
    values[0], values[1] = 5, rng.poisson(0.3, LENGTH)
    return np.asarray(values, np.float32)


def compare(
    task: str,
    library: Callable[[], Any],
    engine: Callable[[], Floats],
    as_array: Callable[[Any], ArrayLike],
) -> None:
    """Asserts that both give the same forecasts, and prints the best time of each.

    `as_array` reads the library's result, and is not timed.
    """
    got = engine().reshape(SERIES, -1)
    expected = np.reshape(as_array(library()), got.shape)
    error = (np.abs(got - expected) / np.abs(expected).max(1, keepdims=True)).max()
    assert error <= _TOLERANCE, f"{task}: the forecasts differ by {error:.1e} of their size"

    theirs, ours = np.min([[_seconds(library), _seconds(engine)] for _ in range(_ROUNDS)], axis=0)
    print(
        f"{task:18} library {1e3 * theirs:7.1f} ms   engine {1e3 * ours:6.1f} ms"
        f"   {theirs / ours:5.1f}x   difference {error:.0e}"
    )


def _seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start
