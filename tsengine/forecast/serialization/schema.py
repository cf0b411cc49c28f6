"""The JSON description in a forecaster file. A field's `name=` is its saved key."""

import json
from typing import Annotated, Any, NoReturn

import msgspec
from msgspec import Meta, Struct, field

from tsengine.data import Grid
from tsengine.errors import InputError
from tsengine.forecast.decomposition.decomposition import Decomposition
from tsengine.forecast.decomposition.regression import NonNegative
from tsengine.forecast.intervals.error_scales import STRATA
from tsengine.forecast.models.network_config import NetworkConfig, TrainConfig
from tsengine.forecast.models.tabular import Output
from tsengine.forecast.models.tabular_features import Layout
from tsengine.forecast.preprocess.features import Features
from tsengine.forecast.settings import Point
from tsengine.forecast.window_lengths import Periods


class SavedNetwork(Struct):
    config: NetworkConfig = field(name="design")
    train_config: TrainConfig | None = field(name="effort")
    spec: str
    weights: str  # the name of a tensor


class SavedTabular(Struct, forbid_unknown_fields=True):
    output: Output
    layout: Layout
    train_config: TrainConfig
    spec: str
    weights: str


class SavedEnsemble(Struct, omit_defaults=True):
    members: list[Any]  # each a `SavedNetwork`, a `SavedTabular`, or {"method": name}
    weights: list[Annotated[float, Meta(ge=0)]]
    intermittent: bool = field(name="sparse")
    point: Point
    labels: list[str] | None
    errors: str  # the name of a tensor
    strata: list[Annotated[int, Meta(ge=0, lt=STRATA)]] | None
    symmetric: bool
    factors: dict[str, Annotated[float, Meta(gt=0)]]
    quantiles: SavedTabular | None = None
    seasonal_spread: bool = False


class SavedForecaster(Struct, omit_defaults=True):
    table: dict[str, Any]  # `Table` and `ForecasterSettings` check their own fields
    grid: Grid
    settings: dict[str, Any]
    periods: Periods = field(name="scope")
    features: Features
    pretrained_window: int = field(name="whole_window")
    ensembles: Annotated[list[SavedEnsemble], Meta(max_length=2)]
    trained_until: int | None = None
    series_ends: dict[str, int] = field(default_factory=dict)
    decomposition: Decomposition | None = None  # see `migration`
    sale_size: NonNegative = 0.0


def encode(saved: SavedForecaster) -> str:
    """In the `json` module's spelling: the file's checksum covers this text, and jobs pin it."""
    document = msgspec.to_builtins(saved, enc_hook=str.__str__)  # the hook takes np.str_
    return json.dumps(document | {"grid": saved.grid.to_dict()})


def decode(text: str) -> SavedForecaster:
    """Checks every type. It also refuses what JSON can spell, but NumPy or Arrow cannot use."""

    def refuse(number: str) -> NoReturn:
        raise InputError(f"it holds the number {number[:30]}")

    document = json.loads(
        text,
        parse_int=lambda s: int(s) if -(2**63) <= int(s) < 2**63 else refuse(s),
        parse_constant=lambda s: refuse(s) if s == "NaN" else float(s),
    )
    saved = msgspec.convert(document, SavedForecaster, str_keys=True)
    Grid(**document["grid"])  # fails on an unknown key, which msgspec ignores in a dataclass
    with_text = saved.features, saved.ensembles, saved.decomposition
    msgspec.json.encode(with_text)  # fails on text that is not Unicode
    return saved
