"""Reads a network's file."""

import json
import os
from typing import Any

from torch import Tensor

from tsengine.engine import files
from tsengine.engine.network import Network
from tsengine.engine.origin import Origin
from tsengine.errors import InputError, prefixed


def load(path: str | os.PathLike[str]) -> Network:
    """Reads a network that `Network.save` wrote. A damaged file raises `InputError`.

    >>> te.Network(7, [te.layers.Dense(4)]).save("net.safetensors")
    >>> load("net.safetensors").window
    7
    """
    return files.load(path, "network", _from_file)


def _from_file(spec: str, tensors: dict[str, Tensor]) -> Network:
    with prefixed("it is damaged"):
        if set(tensors) != {"weights"}:
            raise InputError(f"it holds the tensors {sorted(tensors)}")
        fields = _fields(spec)
        origin, local = fields.pop("origin", None), fields.pop("local", False)
        untrained = fields.pop("untrained", False) is True
        network = Network.from_weights(json.dumps(fields), tensors["weights"])
        network.local = local is True
        if origin is not None:
            network.origin = Origin.from_json(origin, network.weights.shape[1])
        return network._mark_untrained() if untrained else network


def _fields(spec: str) -> dict[str, Any]:
    try:
        return {**json.loads(spec)}
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"not a network description: {error}") from error
