"""Per-series network weights as table rows keyed by id, separate from the shared model."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from tsengine.engine import Network
from tsengine.errors import InputError
from tsengine.forecast.ensemble.ensemble import Ensemble
from tsengine.forecast.fitted_model import FittedModel

# `weights` holds the bytes of each of the ensemble's networks in turn.
SCHEMA = pa.schema({"label": pa.string(), "ensemble": pa.int8(), "weights": pa.binary()})
BYTES_AT_ONCE = 1 << 22


def bytes_of_a_series(model: FittedModel) -> int:
    local = [ensemble for ensemble in model.ensembles if ensemble.labels is not None]
    return max((sum(_sizes(ensemble)) for ensemble in local), default=0)


def without_weights(model: FittedModel) -> FittedModel:
    """The shared part. Each member keeps one row of weights, to record its architecture."""
    ensembles = [
        one.with_networks([m.network[0] for m in one.neural_members], []) if one.labels else one
        for one in model.ensembles
    ]
    return replace(model, ensembles=ensembles)


def weight_rows(model: FittedModel) -> Iterator[pa.Table]:
    batch = max(1, BYTES_AT_ONCE // max(1, bytes_of_a_series(model)))
    for number, ensemble in enumerate(model.ensembles):
        if not (labels := ensemble.labels):
            continue
        blocks = [np.empty((len(labels), 0), np.uint8)]  # an ensemble may have no network
        for member in ensemble.neural_members:
            values = member.network.weights.detach().reshape(len(labels), -1)
            blocks.append(values.view(torch.uint8).numpy())
        for first in range(0, len(labels), batch):
            data = np.concatenate([block[first : first + batch] for block in blocks], axis=1)
            offsets = np.arange(len(data) + 1, dtype=np.int32) * np.int32(data.shape[1])
            buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
            weights = pa.Array.from_buffers(pa.binary(), len(data), buffers)
            numbers = np.full(len(data), number, np.int8)
            yield pa.table([labels[first : first + batch], numbers, weights], schema=SCHEMA)


def with_weights(model: FittedModel, rows: pa.Table) -> FittedModel:
    """The inverse of `without_weights`, for the series in `rows`."""
    ensembles = [
        _with_rows(ensemble, rows.filter(pc.equal(rows["ensemble"], number)))
        for number, ensemble in enumerate(model.ensembles)
    ]
    return replace(model, ensembles=ensembles)


def _with_rows(ensemble: Ensemble, rows: pa.Table) -> Ensemble:
    if not len(rows):
        return ensemble
    edges = np.cumsum([0, *_sizes(ensemble)])
    if not pc.all(pc.equal(pc.binary_length(rows["weights"]), edges[-1])).as_py():
        raise InputError("the saved weights do not belong to the model that they were saved with")
    data = np.frombuffer(b"".join(rows["weights"].to_pylist()), np.uint8).reshape(len(rows), -1)
    networks = []
    for member, (first, end) in zip(ensemble.neural_members, pairwise(edges), strict=True):
        like = member.network.weights
        values = torch.from_numpy(data[:, first:end].copy()).view(like.dtype)
        network = Network.from_weights(member.network.spec, values.view(-1, like.shape[1]))
        networks.append(network.requires_grad_(False))
    return ensemble.with_networks(networks, rows["label"].to_pylist())


def _sizes(ensemble: Ensemble) -> list[int]:
    """The bytes that each network takes for one series."""
    return [member.copies * member.network.weights[0].nbytes for member in ensemble.neural_members]
