"""`compare`: one backtest of several models, on the same cutoffs."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from tsengine.data import Panel
from tsengine.data.table_options import COVARIATE_OPTIONS
from tsengine.engine import Network
from tsengine.errors import InputError, option, prefixed
from tsengine.forecast import leakage
from tsengine.forecast.evaluation.backtest import Backtest, Contender, run_backtest
from tsengine.forecast.evaluation.cutoffs import Cutoffs
from tsengine.forecast.forecast_data import history_for
from tsengine.forecast.forecaster import Forecaster, Frame
from tsengine.forecast.request import ForecastRequest, Levels, backtest_request
from tsengine.forecast.settings import USER_NETWORK, unused_options
from tsengine.progress import ProgressCallback

Model = str | Network | Forecaster


def compare(
    df: Frame,
    models: Sequence[str] | Mapping[str, Model],
    *,
    h: int,
    n_windows: int = 1,
    step_size: int | None = None,
    refit: bool = False,
    level: Levels = None,
    quantiles: Levels = None,
    progress: bool | ProgressCallback = True,
    **options: Any,
) -> Backtest:
    """Backtests several models from the same cutoffs. See `Forecaster.backtest`.

    Args:
        models: Model names; or labels, each with a name, a network or a `Forecaster`. A fitted
            forecaster is used as it is, so every cutoff must lie after its training.
        options: Those of `Forecaster`. Each name or network gets the ones that apply to it.

    >>> df = pd.DataFrame({"y": range(30)})
    >>> compare(df, ["naive", "drift"], h=2).scores()[["model", "mae", "bias"]]
                model  mae  bias
    0           naive  1.5  -1.5
    1           drift  0.0   0.0
    2  seasonal_naive  1.5  -1.5
    """
    request = backtest_request(n_windows, step_size, level, quantiles)
    labelled = _labelled(models)
    plain = {label: one for label, one in labelled.items() if not isinstance(one, Forecaster)}
    if options and not plain:
        raise InputError(f"{option(min(options))} cannot apply, as each Forecaster has its own")
    entries = {}
    for label, model in labelled.items():
        with naming(label, labelled):
            if isinstance(model, Forecaster):
                entries[label] = model, df
            else:
                own = options_for(model, plain.values(), options)
                forecaster = Forecaster(h, model=model, **own)  # type: ignore[arg-type]
                entries[label] = forecaster, data_for(model, plain.values(), df)
    return run_backtest(contenders_of(entries, h, request, refit), h, request, refit, progress)


def contenders_of(
    entries: Mapping[str, tuple[Forecaster, Frame]], h: int, request: ForecastRequest, refit: bool
) -> dict[str, Contender]:
    """Each forecaster comes with the table as it is to read it."""
    contenders = {}
    for label, (forecaster, df) in entries.items():
        with naming(label, entries):
            forecaster.settings.horizon(h)
            if forecaster.is_fitted:
                contenders[label] = _as_fitted(forecaster, df, h, request, refit)
            else:
                contenders[label] = forecaster.contender(df, request)
    check_same_series({label: one.panel for label, one in contenders.items()})
    return contenders


def options_for(
    model: object, models: Collection[object], options: dict[str, Any]
) -> dict[str, Any]:
    """Leaves out what applies only to other models. What applies to none stays, to be refused."""
    others = _for_others(model, models)
    return {name: value for name, value in options.items() if name not in others}


def data_for(model: object, models: Collection[object], df: Frame) -> Frame:
    """A panel loses the covariates that only other models take."""
    if not isinstance(df, Panel) or "inputs" not in _for_others(model, models):
        return df
    none: dict[str, Any] = dict.fromkeys(COVARIATE_OPTIONS, ())
    table = replace(df.table, **none)
    return replace(df, table=table, inputs=df.inputs[:, :0], static=df.keys.select([]))


def check_same_series(panels: Mapping[str, Panel]) -> None:
    (first, one), *others = panels.items()
    for label, other in others:
        same_series = one.grid == other.grid and np.array_equal(one.labels, other.labels)
        same_times = np.array_equal([one.starts, one.ends], [other.starts, other.ends])
        if not (same_series and same_times and np.array_equal(one.values, other.values, True)):
            raise InputError(
                f"{first} and {label} read different series from the table: give them the same "
                f"columns, {option('freq')}, {option('gaps')} and {option('duplicates')}"
            )


def naming(label: str, labels: Collection[str]) -> AbstractContextManager[None]:
    """Among several models, an error says which one it is about."""
    return prefixed(label) if len(labels) > 1 else nullcontext()


def _labelled(models: Sequence[str] | Mapping[str, Model]) -> Mapping[str, Model]:
    listed = not isinstance(models, str) and isinstance(models, Sequence | Mapping)
    if not listed or not all(isinstance(label, str) for label in models):
        raise TypeError('models must be a list of names, or a mapping such as {"mine": forecaster}')
    if not models or len(set(models)) < len(models):
        raise InputError(f"models must name one or more, each only once; got {list(models)}")
    return models if isinstance(models, Mapping) else {name: name for name in models}


def _for_others(model: object, models: Collection[object]) -> set[str]:
    def unused(one: object) -> set[str]:
        return set(unused_options(one if isinstance(one, str) else USER_NETWORK))

    return unused(model) - set.intersection(*map(unused, models))


def _as_fitted(
    forecaster: Forecaster, df: Frame, h: int, request: ForecastRequest, refit: bool
) -> Contender:
    """Series that ended early lose those cutoffs that lie inside the training."""
    if refit:
        raise InputError(f"a fitted model is used as it is: leave out {option('refit', True)}")
    leakage.check_fitted(model := forecaster.fitted, request)
    assert model.trained_until is not None
    panel = history_for(model, df)
    cutoffs = Cutoffs.of(request, h, model.trained_until)
    if (unseen := cutoffs.unseen_count(panel)) < cutoffs.count:
        advice = f"pass {option('n_windows', unseen)}" if unseen else "add newer history"
        raise InputError(
            "the model is fitted already, on values up to "
            f"{leakage.last_seen(panel.grid, cutoffs.earliest)}, and would know the answer at "
            f"{cutoffs.count - unseen} of {cutoffs.count} cutoffs: {advice}, or backtest a model's "
            "name, which is fitted before them"
        )
    return Contender(panel, lambda *_: model, cutoffs.earliest)
