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
from tsengine.forecast.ensemble.ensemble import Ensemble, Member
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.models.neural import NeuralMember

# `weights` holds the bytes of each of the ensemble's networks in turn.
SCHEMA = pa.schema({"label": pa.string(), "ensemble": pa.int8(), "weights": pa.binary()})
BYTES_AT_ONCE = 1 << 22


def is_per_series(model: FittedModel) -> bool:
    return any(ensemble.labels is not None for ensemble in model.ensembles)


def bytes_of_a_series(model: FittedModel) -> int:
    local = [ensemble for ensemble in model.ensembles if ensemble.labels is not None]
    return max((sum(map(_member_bytes, ensemble.members)) for ensemble in local), default=0)


def without_weights(model: FittedModel) -> FittedModel:
    """The shared part. Each member keeps one row of weights, to record its architecture."""

    def first_row(member: Member) -> Member:
        if isinstance(member, NeuralMember):
            return replace(member, network=member.require_network()[0])
        return member

    ensembles = [
        one
        if one.labels is None
        else replace(one, members=[*map(first_row, one.members)], labels=[])
        for one in model.ensembles
    ]
    return replace(model, ensembles=ensembles)


def weight_rows(model: FittedModel) -> Iterator[pa.Table]:
    batch = max(1, BYTES_AT_ONCE // max(1, bytes_of_a_series(model)))
    for number, ensemble in enumerate(model.ensembles):
        labels = ensemble.labels or []
        blocks = [_as_bytes(member, len(labels)) for member in ensemble.members] if labels else []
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
    edges = np.cumsum([0, *map(_member_bytes, ensemble.members)])
    if not pc.all(pc.equal(pc.binary_length(rows["weights"]), edges[-1])).as_py():
        raise InputError("the saved weights do not belong to the model that they were saved with")
    data = np.frombuffer(b"".join(rows["weights"].to_pylist()), np.uint8).reshape(len(rows), -1)
    members = list(ensemble.members)
    for number, (member, (first, end)) in enumerate(zip(members, pairwise(edges), strict=True)):
        if isinstance(member, NeuralMember) and (template := member.network) is not None:
            flat = torch.from_numpy(data[:, first:end].copy()).view(template.weights.dtype)
            network = Network.from_weights(template.spec, flat.view(-1, template.weights.shape[1]))
            members[number] = replace(member, network=network.requires_grad_(False))
    return replace(ensemble, members=members, labels=rows["label"].to_pylist())


def _member_bytes(member: Member) -> int:
    """In bytes, for one series."""
    if not isinstance(member, NeuralMember) or member.train_config is None:
        return 0
    return member.copies * member.require_network().weights[0].nbytes


def _as_bytes(member: Member, series: int) -> np.typing.NDArray[np.uint8]:
    if not isinstance(member, NeuralMember):
        return np.empty((series, 0), np.uint8)
    return member.require_network().weights.detach().reshape(series, -1).view(torch.uint8).numpy()
