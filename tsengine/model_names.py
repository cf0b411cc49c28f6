"""The names that `model=` takes. They stand apart from `forecast`, so `--help` needs no torch."""

import os
from pathlib import Path
from typing import Literal, get_args

from tsengine.errors import InputError, option

ModelName = Literal[
    "auto", "mlp", "cnn", "rnn", "gru", "lstm", "linear", "dlinear", "tcn", "nbeats",
    "naive", "seasonal_naive", "drift", "growth", "moving_average", "seasonal_average", "ses",
    "seasonal_ses", "log_ses", "damped_trend", "theta",
]  # fmt: skip
MODEL_NAMES: tuple[str, ...] = get_args(ModelName)
#: The key under which files store each classical method.
CLASSICAL_METHODS = {
    "naive": "naive",
    "seasonal_naive": "seasonal_naive",
    "drift": "drift",
    "growth": "growth",
    "moving_average": "recent_mean",
    "seasonal_average": "seasonal_mean",
    "ses": "level",
    "seasonal_ses": "smoothing",
    "log_ses": "log_smoothing",
    "damped_trend": "damped",
    "theta": "theta",
}


def model_path(model: str | os.PathLike[str], *, or_folder: bool = False) -> Path | None:
    """The file that `model` names, or None for a model's name, even if a file has that name."""
    if model in MODEL_NAMES:
        return None
    path = Path(os.path.expanduser(model))
    if not (path.is_file() or (or_folder and path.is_dir())):
        kinds = "a file, a job's folder" if or_folder else "a file"
        names = ", ".join(MODEL_NAMES)
        raise InputError(f"{option('model')} is {kinds} or one of {names}, not {str(model)!r}")
    return path
