"""Model files whose header, description or tensors are wrong, though their checksum is right."""

import json
import os
import struct
from pathlib import Path

import numpy as np
import pytest
import torch

import tsengine as te
from tests.forecast.serialization.test_storage import VERSION_1 as FORECASTER
from tests.forecast.serialization.test_storage import mixed
from tests.hardening.fuzzing import FLOATS, attempt, cases, mutate_json
from tsengine.engine import files

pytestmark = [
    pytest.mark.usefixtures("little_memory"),
    pytest.mark.filterwarnings("ignore:.*too few past errors"),
]
NETWORK = Path(__file__).parents[1] / "compatibility/0.1.0/networks/roles_fleet.safetensors"
DTYPES = ["BOOL", "U8", "I32", "U32", "I64", "F16", "BF16", "F32", "F64", "C64", "F8_E4M3", "F4"]
BITS = {"BOOL": 8, "BF16": 16, "F8_E4M3": 8}


@pytest.fixture(autouse=True)
def unsynced(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def mutate_header(rng, source, path):
    whole = source.read_bytes()
    end = 8 + struct.unpack("<Q", whole[:8])[0]
    header = json.loads(whole[8:end])
    tensor = header[rng.choice(sorted(header.keys() - {"__metadata__"}))]
    bits, kind = 8 * np.ptp(tensor["data_offsets"]).item(), rng.random()
    if kind < 0.3:  # the same bytes, read in another way
        dtype = tensor["dtype"] = rng.choice(DTYPES)
        count = bits // (BITS.get(dtype) or int(dtype[1:]))
        tensor["shape"] = rng.choice([[count], [1, count], [count, 1], [1] * 70 + [count]])
    elif kind < 0.4:
        shape = rng.choice([[0], [0, 2**62], [2**62, 0, 2**62], [0, 2**63], [1, 0]])
        header["empty"] = {"dtype": "F32", "shape": shape, "data_offsets": [0, 0]}
    else:
        mutate_json(rng, header)
    text = json.dumps(header).encode()
    length = len(text) if rng.random() < 0.9 else rng.choice([0, 1, len(whole), 10**8, 2**64 - 1])
    path.write_bytes(struct.pack("<Q", length) + text + whole[end:])


def mutate_contents(rng, source, path):
    kind = files.kind_of(source)
    spec, tensors = files.load(source, kind, lambda *parts: parts)
    document, name = json.loads(spec), rng.choice(sorted(tensors))
    if rng.random() < 0.8:
        mutate_json(rng, document)
    else:
        tensor = tensors.pop(name)
        odd = torch.tensor(rng.choice(FLOATS), dtype=torch.float64).to(tensor.dtype)
        forms = [tensor[:0], tensor[:, 1:], tensor[1:], tensor[0], tensor[None], tensor.T, odd]
        forms += [tensor.repeat(2, 1), tensor.long(), tensor.half(), odd.expand_as(tensor)]
        tensors[name if rng.random() < 0.9 else "other"] = rng.choice(forms).clone()
    files.write(path, kind, json.dumps(document), tensors)


def opened(load, source, path, rng):
    """What the mutated file holds, or None if it is refused by name."""
    rng.choice([mutate_header, mutate_contents, mutate_contents])(rng, source, path)
    try:
        return load(path)
    except ValueError as error:
        if not str(error).startswith(f"cannot load {path}: "):
            raise
    return None


def test_a_mutated_network_is_refused_or_runs(tmp_path):
    networks = [opened(te.load, NETWORK, tmp_path / "model", rng) for rng in cases("network", 300)]
    assert 0 < networks.count(None) < len(networks)
    for network in filter(None, networks):
        y = network(torch.ones(len(network), network.window, network.channels).to(network.weights))
        assert y.shape == network.architecture.graph.output_size(len(network))


def test_a_mutated_forecaster_is_refused_or_forecasts(tmp_path):
    table, forecasts = mixed(30), 0
    for rng in cases("forecaster", 150):
        if forecaster := opened(te.Forecaster.load, FORECASTER, tmp_path / "model", rng):
            forecast = attempt(forecaster.predict, table, level=80)
            if not isinstance(forecast, ValueError):  # as it may be for another kind of table
                assert np.isfinite(forecast["forecast"]).all()
                assert len(forecast) == 3 * forecaster.settings.h
                forecasts += 1
    assert forecasts > 10
