"""A fitted forecaster as one model file. It holds no history."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tsengine.data import Grid, Table
from tsengine.engine import Network, files
from tsengine.errors import InputError
from tsengine.forecast.ensemble.ensemble import Ensemble
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.intervals.conformal import Calibration
from tsengine.forecast.models.members import Classical, Member, Neural, Periods, TrainConfig
from tsengine.forecast.models.network_config import NetworkConfig
from tsengine.forecast.preprocess.features import Features
from tsengine.forecast.serialization.records import record
from tsengine.forecast.serialization.schema import check_sound
from tsengine.forecast.settings import ForecasterSettings

# The fields that JSON holds as they are.
_OF_ENSEMBLE = ("weights", "sparse", "point", "labels")
_OF_CALIBRATION = ("symmetric", "factors")


def save(model: FittedModel, path: files.FilePath) -> None:
    tensors = dict[str, Tensor]()

    def stored(tensor: Tensor) -> str:
        tensors[name := str(len(tensors))] = tensor.detach().clone()
        return name

    def member(one: Member) -> dict[str, Any]:
        if isinstance(one, Classical):
            return {"method": one.name}
        assert one.network is not None
        plan = {"design": asdict(one.design), "effort": one.effort and asdict(one.effort)}
        return plan | {"spec": one.network.spec, "weights": stored(one.network.weights)}

    def ensemble(one: Ensemble) -> dict[str, Any]:
        calibration = one.calibration
        return {
            "members": [member(each) for each in one.members],
            **{name: getattr(one, name) for name in _OF_ENSEMBLE},
            "errors": stored(torch.from_numpy(calibration.errors)),
            "strata": None if calibration.strata is None else calibration.strata.tolist(),
            **{name: getattr(calibration, name) for name in _OF_CALIBRATION},
        }

    description = {
        "table": asdict(model.table),
        "grid": asdict(model.grid),
        "settings": asdict(model.settings),
        "scope": asdict(model.periods),
        "features": asdict(model.features),
        "whole_window": model.whole_window,
        "ensembles": [ensemble(one) for one in model.ensembles],
    }
    files.write(path, "forecaster", json.dumps(description), tensors)


def load(path: files.FilePath) -> FittedModel:
    return files.load(path, "forecaster", _build)


def _build(text: str, tensors: dict[str, Tensor]) -> FittedModel:
    def member(one: dict[str, Any]) -> Member:
        if "method" in one:
            return Classical(one["method"])
        network = Network.from_weights(one["spec"], tensors[one["weights"]]).requires_grad_(False)
        effort = None if one["effort"] is None else record(TrainConfig, one["effort"])
        return Neural(record(NetworkConfig, one["design"]), effort, network)

    def ensemble(one: dict[str, Any]) -> Ensemble:
        calibration = record(
            Calibration,
            {name: one[name] for name in _OF_CALIBRATION},
            errors=tensors[one["errors"]].numpy(),
            strata=None if one["strata"] is None else np.array(one["strata"], np.int64),
        )
        members = [member(each) for each in one["members"]]
        plain = {name: one[name] for name in _OF_ENSEMBLE}
        return record(Ensemble, plain, members=members, calibration=calibration)

    try:
        saved = json.loads(text)
        model = record(
            FittedModel,
            {"whole_window": saved["whole_window"]},
            settings=ForecasterSettings(**saved["settings"]),
            table=Table(**saved["table"]),
            grid=record(Grid, saved["grid"]),
            periods=record(Periods, saved["scope"]),
            features=record(Features, saved["features"]),
            ensembles=[ensemble(one) for one in saved["ensembles"]],
        )
        check_sound(model, model.table, model.grid)
    except KeyError as error:
        raise InputError(f"it does not describe a forecaster: {error} is missing") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"it does not describe a forecaster: {error}") from error
    return model
