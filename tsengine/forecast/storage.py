"""A fitted forecaster as one model file. It holds no history."""

import json
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tsengine.data import Grid, Table
from tsengine.engine import Network, files
from tsengine.forecast.calibration import Calibration
from tsengine.forecast.designs import Design
from tsengine.forecast.ensemble import Ensemble
from tsengine.forecast.features import Features
from tsengine.forecast.members import Classical, Effort, Member, Neural, Scope
from tsengine.forecast.model import Model
from tsengine.forecast.settings import Settings


@dataclass(frozen=True, eq=False)
class Fitted:
    model: Model
    table: Table  # with its columns settled
    grid: Grid


def save(fitted: Fitted, path: files.FilePath) -> None:
    model, tensors = fitted.model, dict[str, Tensor]()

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
            **{name: getattr(one, name) for name in ("weights", "sparse", "point", "labels")},
            "errors": stored(torch.from_numpy(calibration.errors)),
            "strata": None if calibration.strata is None else calibration.strata.tolist(),
            **{name: getattr(calibration, name) for name in ("symmetric", "factors")},
        }

    description = {
        "table": asdict(fitted.table),
        "grid": asdict(fitted.grid),
        **{name: asdict(getattr(model, name)) for name in ("settings", "scope", "features")},
        "whole_window": model.whole_window,
        "ensembles": [ensemble(one) for one in model.ensembles],
    }
    files.write(path, "forecaster", json.dumps(description), tensors)


def load(path: files.FilePath) -> Fitted:
    text, tensors = files.read(path, "forecaster")

    def member(one: dict[str, Any]) -> Member:
        if "method" in one:
            return Classical(one["method"])
        network = Network.from_weights(one["spec"], tensors[one["weights"]]).requires_grad_(False)
        return Neural(Design(**one["design"]), one["effort"] and Effort(**one["effort"]), network)

    def ensemble(one: dict[str, Any]) -> Ensemble:
        errors = tensors[one["errors"]].numpy()
        strata = None if one["strata"] is None else np.array(one["strata"], np.int64)
        calibration = Calibration(errors, one["symmetric"], one["factors"], strata)
        members = [member(each) for each in one["members"]]
        return Ensemble(
            members, one["weights"], one["sparse"], one["point"], calibration, one["labels"]
        )

    try:
        saved = json.loads(text)
        shared = (
            Settings(**saved["settings"]),
            Scope(**saved["scope"]),
            Features(**saved["features"]),
        )
        model = Model(*shared, saved["whole_window"], [ensemble(one) for one in saved["ensembles"]])
        return Fitted(model, Table(**saved["table"]), Grid(**saved["grid"]))
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"it does not describe a forecaster ({error!r})") from error
