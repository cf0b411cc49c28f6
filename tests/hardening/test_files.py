"""Model files whose header, description or tensors are wrong, though their checksum is right."""

import json
import os
import struct
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import tsengine as te
from tests.forecast.serialization.test_storage import VERSION_1 as FORECASTER
from tests.forecast.serialization.test_storage import mixed
from tests.graphs.forecasters import random_network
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
    networks = []
    for rng in cases("network", 300):
        if (source := rng.choice([NETWORK, NETWORK, tmp_path / "graph"])) != NETWORK:
            random_network(rng).save(source)
        networks.append(opened(te.load, source, tmp_path / "model", rng))
    assert 0 < networks.count(None) < len(networks)
    for network in filter(None, networks):
        graph = network.architecture.graph
        y = network(torch.ones(len(network), *graph.input[:2]).to(network.weights))
        assert y.shape == graph.output_size(len(network))


def dense(**options):
    return {"kind": "Dense", "units": 1} | options


def gather(*runs, **options):
    return {"kind": "Gather", "runs": runs} | options


WIDE = [{"kind": "Weight", "steps": 2**15, "width": 1}, {"kind": "Weight", "width": 2**15}]
DAMAGED = {
    "a cycle": ([dense(name="a", inputs="b"), dense(name="b", inputs="a")], "not an earlier layer"),
    "a loop": ([dense(name="a", inputs="a")], "not an earlier layer"),
    "a later position": ([dense(inputs=1), dense()], "not an earlier layer"),
    "an unknown name": ([dense(inputs="absent")], "not an earlier layer"),
    "a position before the input": ([dense(inputs=-2)], "not an earlier layer"),
    "no future": ([dense(inputs="future")], "needs future_steps"),
    "too many inputs": ([dense(inputs=["input"] * 2)], "takes 1 input"),
    "a name twice": ([dense(name="a"), dense(name="a")], "is taken"),
    "a tie to itself": ([dense(tied_to=0)], "not an earlier layer"),
    "a tie to another shape": ([dense(units=2), dense(tied_to=0)], "can be tied only"),
    "a tie to another kind": ([{"kind": "RNN", "units": 1}, dense(tied_to=0)], "can be tied only"),
    "a tie without weights": ([{"kind": "Last", "tied_to": 5}], "not an earlier layer"),
    "a run past the end": ([gather([0, 1, 1, 3])], "lies outside"),
    "a run before the start": ([gather([0, 1, -1, 3])], "lies outside"),
    "a run that wraps around": ([gather([0, 0, 2**31, 2**31])], "limit|lies outside"),
    "a run of no input": ([gather([1, 0, 1, 1])], "a run reads 1"),
    "endless zeros": ([gather([-1, 0, 0, 2**31])], "the limit is"),
    "endless repeats": ([gather(*[[0, 0, 0, 2**31]] * 9)], "the limit is"),
    "too many layers": ([dense()] * 2049, "limited to 2,048"),
    "too many operations": ([{"kind": "Add", "inputs": ["input"] * 2048}] * 9, "operations"),
    "a vast broadcast": ([*WIDE, *[{"kind": "Add", "inputs": [0, 1]}] * 2], "working memory"),
    "a vast transpose": (
        [*WIDE, {"kind": "Add", "inputs": [0, 1]}, {"kind": "Transpose"}],
        "limit",
    ),
    "a vast repeat": ([WIDE[1], {"kind": "Repeat", "steps": 8192}], "the limit is"),
    "a vast padding": ([WIDE[1] | {"steps": 1}, {"kind": "Pad", "before": 8192}], "the limit is"),
    "a stage that only a pass makes": ([{"kind": "RingBuffer", "length": 3}], "missing or unknown"),
}


@pytest.mark.parametrize("case", DAMAGED)
def test_a_damaged_graph_is_refused_at_once_with_the_cause(tmp_path, case):
    layers, cause = DAMAGED[case]
    spec, start = json.dumps({"window": 3, "layers": layers}), time.process_time()
    files.write(tmp_path / "model", "network", spec, {"weights": torch.zeros(1, 2)})
    with pytest.raises(ValueError, match=f"it is damaged: not a network description.*({cause})"):
        te.load(tmp_path / "model")
    assert time.process_time() - start < 5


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
