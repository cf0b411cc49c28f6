"""The networks of a per-series model as rows keyed by id, apart from all that is pooled."""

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
from tsengine.forecast.models.members import Member, Neural

# `weights` holds the bytes of each of the ensemble's networks in turn.
SCHEMA = pa.schema({"label": pa.string(), "ensemble": pa.int8(), "weights": pa.binary()})
BYTES_AT_ONCE = 1 << 22


def is_keyed(model: FittedModel) -> bool:
    return any(ensemble.labels is not None for ensemble in model.ensembles)


def bytes_of_a_series(model: FittedModel) -> int:
    keyed = [ensemble for ensemble in model.ensembles if ensemble.labels is not None]
    return max((sum(map(_size, ensemble.members)) for ensemble in keyed), default=0)


def without_weights(model: FittedModel) -> FittedModel:
    """It knows no series. Each member keeps one model, which says what its networks are like."""

    def bare(member: Member) -> Member:
        if isinstance(member, Neural) and member.network is not None:
            return replace(member, network=member.network[0])
        return member

    ensembles = [
        one if one.labels is None else replace(one, members=[*map(bare, one.members)], labels=[])
        for one in model.ensembles
    ]
    return replace(model, ensembles=ensembles)


def weight_rows(model: FittedModel) -> Iterator[pa.Table]:
    most = max(1, BYTES_AT_ONCE // max(1, bytes_of_a_series(model)))
    for number, ensemble in enumerate(model.ensembles):
        labels = ensemble.labels or []
        blocks = [_octets(member, len(labels)) for member in ensemble.members] if labels else []
        for first in range(0, len(labels), most):
            octets = np.concatenate([block[first : first + most] for block in blocks], axis=1)
            offsets = np.arange(len(octets) + 1, dtype=np.int32) * np.int32(octets.shape[1])
            buffers = [None, pa.py_buffer(offsets), pa.py_buffer(octets)]
            weights = pa.Array.from_buffers(pa.binary(), len(octets), buffers)
            numbers = np.full(len(octets), number, np.int8)
            yield pa.table([labels[first : first + most], numbers, weights], schema=SCHEMA)


def with_weights(model: FittedModel, rows: pa.Table) -> FittedModel:
    """A model `without_weights`, given these."""
    ensembles = [
        _given(ensemble, rows.filter(pc.equal(rows["ensemble"], number)))
        for number, ensemble in enumerate(model.ensembles)
    ]
    return replace(model, ensembles=ensembles)


def _given(ensemble: Ensemble, rows: pa.Table) -> Ensemble:
    if not len(rows):
        return ensemble
    edges = np.cumsum([0, *map(_size, ensemble.members)])
    if not pc.all(pc.equal(pc.binary_length(rows["weights"]), edges[-1])).as_py():
        raise InputError("the saved weights do not belong to the model that they were saved with")
    octets = np.frombuffer(b"".join(rows["weights"].to_pylist()), np.uint8).reshape(len(rows), -1)
    members = list(ensemble.members)
    for number, (member, (first, end)) in enumerate(zip(members, pairwise(edges), strict=True)):
        if isinstance(member, Neural) and (like := member.network) is not None:
            flat = torch.from_numpy(octets[:, first:end].copy()).view(like.weights.dtype)
            network = Network.from_weights(like.spec, flat.view(-1, like.weights.shape[1]))
            members[number] = replace(member, network=network.requires_grad_(False))
    return replace(ensemble, members=members, labels=rows["label"].to_pylist())


def _size(member: Member) -> int:
    """In bytes, for one series."""
    if not isinstance(member, Neural) or member.network is None or member.effort is None:
        return 0
    return member.effort.copies * member.network.weights[0].nbytes


def _octets(member: Member, series: int) -> np.typing.NDArray[np.uint8]:
    if not isinstance(member, Neural) or member.network is None:
        return np.empty((series, 0), np.uint8)
    return member.network.weights.detach().reshape(series, -1).view(torch.uint8).numpy()
