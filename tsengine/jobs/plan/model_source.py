"""What `model=` stands for: a model name, a network, a forecaster, or an earlier job's models."""

import copy
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import safetensors

from tsengine.data.io.files import load as load_table
from tsengine.engine import Network, load
from tsengine.engine.files import kind_of
from tsengine.errors import InputError, option, prefixed
from tsengine.forecast import Forecaster
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.serialization import storage
from tsengine.forecast.settings import USER_NETWORK, ForecasterSettings
from tsengine.jobs.input.files import File
from tsengine.jobs.location import FilePath, Location
from tsengine.jobs.output.folder import MANIFEST, MODELS, read_manifest
from tsengine.jobs.output.parquet import read_batches
from tsengine.jobs.run import series_weights
from tsengine.jobs.run.memory import MB, MemoryBudget
from tsengine.model_names import MODEL_NAMES, model_path

Model = FilePath | Network | Forecaster
ModelIds = FilePath | Sequence[str | int]


@dataclass(frozen=True, eq=False)
class ModelSource:
    settings: ForecasterSettings
    fingerprint: str
    network: Network | None = None  # the user's own
    model_ids: pa.Table | None = None  # the series that each of its models is for
    fitted: FittedModel | None = None  # without its per-series weights
    saved_weights: Callable[[], Iterator[pa.Table]] | None = None
    fits_new: bool = False  # whether a series without networks of its own gets them fitted

    @property
    def has_weights(self) -> bool:
        """Whether it brings networks of single series, which are joined by id."""
        return self.saved_weights is not None or self.model_ids is not None

    @property
    def shared_network(self) -> Network | None:
        """The network to fit with. With `model_ids`, the first model stands for them all."""
        return self.network[0] if self.network and self.model_ids is not None else self.network


def locate_model(model: Model, out_filesystem: Any) -> Model | Location:
    """The file or folder of a model that is named by a URI, or lies on the output's file system."""
    if isinstance(model, Network | Forecaster) or model in MODEL_NAMES:
        return model
    if "://" in os.fspath(model):
        return Location.of(model)
    if out_filesystem is not None and (there := Location.of(model, out_filesystem)).exists():
        return there
    return model


def resolve_model(
    model: Model | Location,
    h: int | None,
    model_ids: ModelIds | None,
    options: dict[str, Any],
    budget: MemoryBudget,
) -> ModelSource:
    """`options` holds those of the forecaster's settings that the caller gave."""
    if isinstance(model, Location) and model.info().is_file:
        with model.reading() as copied:
            return resolve_model(copied, h, model_ids, options, budget)
    if isinstance(model, Network):
        return _from_network(model, h, model_ids, options)
    if isinstance(model, Forecaster):
        with tempfile.TemporaryDirectory(prefix="tsengine-") as folder:
            model.save(saved := Path(folder, "forecaster"))
            source = _from_fitted(model.fitted, _checksum(saved))
    elif isinstance(model, Location):
        source = _from_job(model)
    elif (path := model_path(model, or_folder=True)) is None:
        settings = ForecasterSettings(_horizon(h), str(model), **options)
        source = ModelSource(settings, settings.model, fits_new=settings.per_series)
    elif path.is_dir():
        source = _from_job(Location.of(path))
    else:
        _check_memory(path, budget)
        if kind_of(path) == "network":
            return _from_network(load(path), h, model_ids, options)
        source = _from_fitted(storage.load(path), _checksum(path))
    if model_ids is not None:
        raise InputError(f"{option('model_ids')} applies only to a saved network")
    return source


def _horizon(h: int | None) -> int:
    if h is None:
        raise InputError(f"say how many steps to forecast, as in {option('h', 28)}")
    return h


def _check_memory(path: Path, budget: MemoryBudget) -> None:
    if (size := path.stat().st_size) > budget.available // 3:
        raise MemoryError(
            f"{path} is loaded once to split it by shard, which takes {3 * size // MB:,} MB: raise"
            f" {option('memory')} for one job with {option('save_models', True)}, whose folder has"
            " no such limit"
        )


def _checksum(path: Path) -> str:
    with safetensors.safe_open(path, framework="pt") as file:
        return str(file.metadata()["sha256"])


def _from_network(
    network: Network, h: int | None, model_ids: ModelIds | None, options: dict[str, Any]
) -> ModelSource:
    settings = ForecasterSettings(_horizon(h), USER_NETWORK, **options)
    network = network if network.weights.is_cpu else copy.deepcopy(network).cpu()
    values = network.weights.detach()
    digest = hashlib.sha256(f"{network.spec} {values.dtype} {network.untrained}".encode())
    digest.update(values.contiguous().numpy().data)
    if not network.untrained or model_ids is not None:
        network = Network.from_weights(network.spec, values).requires_grad_(False)
    if model_ids is None:
        return ModelSource(settings, digest.hexdigest(), network, fits_new=settings.per_series)
    ids = _read_ids(model_ids)
    if len(ids) != len(network):
        raise InputError(f"{option('model_ids')} has {len(ids):,} ids, for {len(network):,} models")
    digest.update(repr(ids.to_pydict()).encode())
    return ModelSource(settings, digest.hexdigest(), network, ids)


def _read_ids(model_ids: ModelIds) -> pa.Table:
    if not isinstance(model_ids, str | os.PathLike):
        return pa.table({"": pa.array(model_ids)})
    with prefixed(os.fspath(model_ids)):
        return load_table(Path(model_ids).expanduser(), header=True).columns


def _from_fitted(model: FittedModel, fingerprint: str) -> ModelSource:
    per_series = any(ensemble.labels is not None for ensemble in model.ensembles)
    saved = partial(series_weights.weight_rows, model) if per_series else None
    shared = series_weights.without_weights(model)
    return ModelSource(model.settings, fingerprint, fitted=shared, saved_weights=saved)


def _from_job(folder: Location) -> ModelSource:
    manifest = read_manifest(folder / MANIFEST) if (folder / MANIFEST).exists() else {}
    if "result" not in manifest:
        raise InputError(f"{option('model', str(folder))} is a folder with no finished job")
    if manifest["settings"]["n_windows"]:
        raise InputError(f"{folder} holds a backtest, whose models never saw the latest values")
    with (folder / MODELS / "pooled-0.safetensors").reading() as pooled:
        source = _from_fitted(storage.load(pooled), _checksum(pooled))
    if source.fitted and source.settings.per_series and not source.fitted.ensembles:
        raise InputError(
            f"{folder} had no series long enough to fit: give {option('model')} a name again"
        )
    if source.saved_weights is None:
        return source
    if not manifest["settings"]["save_models"]:
        raise InputError(
            f"{folder} has no per-series models: run that job with {option('save_models', True)}"
        )
    parts = [folder / MODELS / name for name in manifest["result"]["models"]]
    fingerprints = [source.fingerprint, *(File.at(part).fingerprint() for part in parts)]
    return replace(
        source,
        fingerprint=hashlib.sha256("".join(fingerprints).encode()).hexdigest(),
        saved_weights=partial(read_batches, parts, size=1 << 11),
        fits_new=source.settings.per_series,
    )
