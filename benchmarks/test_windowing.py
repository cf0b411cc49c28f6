"""Windowing is bound by memory, so its peer is a plain copy of what it returns."""

from functools import lru_cache
from itertools import product

import pytest
import torch

import tsengine as te
from benchmarks.turns import in_turns

SERIES, LENGTH = 1000, 1000
CASES = list(product(["every window", "a shuffled, scaled batch"], [7, 24, 168]))


@lru_cache(maxsize=1)
def prepared(kind, size):
    torch.manual_seed(0)
    series = torch.randn(SERIES, LENGTH)
    spans = series.unfold(1, size + 1, 1)
    if kind == "every window":
        assert torch.equal(torch.cat(te.ops.windows(series, size), -1), spans)
        return lambda: te.ops.windows(series, size)

    index = te.ops.window_index(torch.arange(SERIES + 1) * LENGTH, size)
    index = index[torch.randperm(len(index))[: 4_000_000 // size]]
    center, scale = series.mean(1), series.std(1)
    which, start = index.T

    def gather():
        return te.ops.gather_windows(series, index, size, center=center, scale=scale)

    expected = (spans[which, start] - center[which, None]) / scale[which, None]
    assert torch.equal(torch.cat(gather(), -1), expected)
    return gather


# NumPy asks for huge pages for a large result, as the kernels do and torch does not.
COPIES = {"torch": torch.clone, "NumPy": lambda result: result.numpy().copy()}


@in_turns(["tsengine", *COPIES])
@pytest.mark.parametrize(("kind", "size"), CASES, scope="module")
def test_windowing(benchmark, kind, size, turn, runner):
    benchmark.group = f"{kind}, size {size}"
    benchmark.extra_info.update(runner=runner, target=0.7)
    run = prepared(kind, size)
    results = run()
    benchmark(
        run if runner == "tsengine" else lambda: [COPIES[runner](result) for result in results]
    )
