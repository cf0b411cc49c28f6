"""What a job writes for each series."""

from dataclasses import dataclass

from tsengine.errors import InputError, option
from tsengine.forecast.request import ForecastRequest
from tsengine.forecast.settings import check_integers


@dataclass(frozen=True)
class JobRequest(ForecastRequest):
    save_models: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integers(self, n_windows=(1, 10**5))
        if self.save_models and self.n_windows:
            raise InputError(
                f"a backtest's models miss the latest values: leave out {option('save_models')}"
            )
