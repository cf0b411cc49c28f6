"""Saves a fitted model to one file, and loads it. The file holds no history."""

from typing import Any

import numpy as np
import torch
from msgspec import MsgspecError, convert
from torch import Tensor

from tsengine.data import Table
from tsengine.engine import Network, files
from tsengine.errors import InputError
from tsengine.forecast.ensemble.ensemble import Ensemble, Member
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.intervals.conformal import Calibration
from tsengine.forecast.models.classical import ClassicalMember
from tsengine.forecast.models.neural import NeuralMember
from tsengine.forecast.models.tabular import TabularMember
from tsengine.forecast.serialization import schema
from tsengine.forecast.serialization.migration import implied_decomposition
from tsengine.forecast.serialization.validation import check_consistent
from tsengine.forecast.settings import ForecasterSettings

_MALFORMED = ValueError, TypeError, AttributeError, OverflowError, RecursionError, MsgspecError


def save(model: FittedModel, path: files.FilePath) -> None:
    tensors: dict[str, Tensor] = {}

    def add(tensor: Tensor) -> str:
        tensors[name := str(len(tensors))] = tensor.detach().clone()
        return name

    def member(one: Member) -> Any:
        if isinstance(one, ClassicalMember):
            return {"method": one.name}
        network = one.network
        assert network is not None
        if isinstance(one, TabularMember):
            described = one.output, one.layout, one.train_config
            return schema.SavedTabular(*described, network.spec, add(network.weights))
        return schema.SavedNetwork(one.config, one.train_config, network.spec, add(network.weights))

    def ensemble(one: Ensemble) -> schema.SavedEnsemble:
        members, calibration = [member(each) for each in one.members], one.calibration
        errors = add(torch.from_numpy(calibration.errors))
        strata = None if calibration.strata is None else calibration.strata.tolist()
        intervals = errors, strata, calibration.symmetric, calibration.factors
        spread = member(one.quantiles) if one.quantiles else None, one.seasonal_spread
        return schema.SavedEnsemble(
            members, one.weights, one.intermittent, one.point, one.labels, *intervals, *spread
        )

    options = model.table.to_dict(), model.grid, model.settings.to_dict()
    learned = model.periods, model.features, model.pretrained_window
    saved = schema.SavedForecaster(*options, *learned, [ensemble(one) for one in model.ensembles])
    saved.trained_until, saved.series_ends = model.trained_until, model.series_ends
    saved.sale_size = model.sale_size
    if model.decomposition != implied_decomposition(model.features, model.periods):
        saved.decomposition = model.decomposition
    files.write(path, "forecaster", schema.encode(saved), tensors)


def load(path: files.FilePath) -> FittedModel:
    return files.load(path, "forecaster", _build)


def _build(text: str, tensors: dict[str, Tensor]) -> FittedModel:
    def network(one: schema.SavedNetwork | schema.SavedTabular) -> Network:
        return Network.from_weights(one.spec, tensors[one.weights]).requires_grad_(False)

    def tabular(one: schema.SavedTabular) -> TabularMember:
        return TabularMember(one.output, one.layout, one.train_config, network(one))

    def member(fields: dict[str, Any]) -> Member:
        if "method" in fields:
            return ClassicalMember(fields["method"])
        if "layout" in fields:
            return tabular(convert(fields, schema.SavedTabular))
        one = convert(fields, schema.SavedNetwork)
        return NeuralMember(one.config, one.train_config, network(one))

    def ensemble(one: schema.SavedEnsemble) -> Ensemble:
        strata = None if one.strata is None else np.array(one.strata, np.int64)
        calibration = Calibration(tensors[one.errors].numpy(), one.symmetric, one.factors, strata)
        members = [member(each) for each in one.members]
        spread = tabular(one.quantiles) if one.quantiles else None, one.seasonal_spread
        return Ensemble(
            members, one.weights, one.intermittent, one.point, calibration, one.labels, *spread
        )

    try:
        saved = schema.decode(text)
        options = ForecasterSettings(**saved.settings), Table(**saved.table), saved.grid
        learned = saved.periods, saved.features, saved.pretrained_window
        ensembles = [ensemble(one) for one in saved.ensembles]
        decomposition = saved.decomposition or implied_decomposition(saved.features, saved.periods)
        seen = saved.trained_until, saved.series_ends, saved.sale_size
        model = FittedModel(*options, *learned, ensembles, *seen, decomposition=decomposition)
        check_consistent(model)
    except KeyError as error:
        raise InputError(f"it does not describe a forecaster: {error} is missing") from error
    except _MALFORMED as error:
        raise InputError(f"it does not describe a forecaster: {error}") from error
    return model
