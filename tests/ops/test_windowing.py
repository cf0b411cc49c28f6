from itertools import accumulate

import pytest
import torch
from hypothesis import strategies as st

import tsengine as te
from tests.parity import for_all, threads
from tests.strategies import values

pytestmark = pytest.mark.usefixtures("poisoned")
sizes, steps, horizons = st.integers(1, 40), st.integers(1, 5), st.integers(0, 20)
dtypes = st.sampled_from([torch.float32, torch.float64])
EXAMPLES = {"examples": 100, "triton": 12}


def checked_against_the_reference(kernels):
    return [te.backend("reference"), *kernels.each()]


def by_slicing(series, size, step, horizon):
    starts = range(0, len(series) - size - horizon + 1, step)
    return [(series[s : s + size], series[s + size : s + size + horizon]) for s in starts]


def assert_windows(got, expected):
    for result, rows in zip(got, zip(*expected, strict=True), strict=bool(expected)):
        assert torch.equal(result, torch.stack(rows))
    assert len(got[0]) == len(expected)


@for_all(sizes, steps, horizons, st.integers(0, 30), st.integers(1, 2), dtypes, **EXAMPLES)
def test_series_of_one_length(kernels, size, step, horizon, spare, stride, dtype):
    series = values(0, 2, 3, stride * (size + horizon + spare)).to(dtype)[..., ::stride]
    expected = [
        pair for row in series.flatten(0, 1) for pair in by_slicing(row, size, step, horizon)
    ]
    for context in checked_against_the_reference(kernels):
        with context:
            inputs, targets = te.ops.windows(series, size, step, horizon)
        assert inputs.shape[:2] == (2, 3)
        assert_windows((inputs.flatten(0, 2), targets.flatten(0, 2)), expected)


@for_all(sizes, steps, horizons, st.lists(st.integers(0, 80), max_size=6), **EXAMPLES)
def test_ragged_series(kernels, size, step, horizon, lengths):
    series, offsets = values(0, sum(lengths)), [0, *accumulate(lengths)]
    parts = series.split(lengths) if lengths else []
    expected = [pair for part in parts for pair in by_slicing(part, size, step, horizon)]
    for context in checked_against_the_reference(kernels):
        with context:
            assert_windows(te.ops.windows(series, size, step, horizon, offsets=offsets), expected)


@for_all(
    sizes,
    horizons,
    st.sampled_from([(), (1,), (3,)]),
    st.booleans(),
    st.booleans(),
    dtypes,
    **EXAMPLES,
)
def test_a_shuffled_batch_with_scaling(kernels, size, horizon, channels, ragged, scaled, dtype):
    series = values(0, 4, 70, *channels).to(dtype)
    center, scale = values(1, 2, 4, *channels).to(dtype)
    index = te.ops.window_index(range(0, 281, 70), size, 3, horizon)
    index = index[torch.randperm(len(index))]
    source = (series - center[:, None]) / scale[:, None] if scaled else series
    expected = [by_slicing(source[which, start:], size, 99, horizon)[0] for which, start in index]
    options = {"center": center, "scale": scale} if scaled else {}
    if ragged:
        series, options["offsets"] = series.flatten(0, 1), range(0, 281, 70)
    for context in checked_against_the_reference(kernels):
        with context:
            assert_windows(te.ops.gather_windows(series, index, size, horizon, **options), expected)


def test_threads_share_a_large_copy():
    series = torch.randn(7, 5000)
    index = te.ops.window_index(range(0, 35001, 5000), 24, 2, 3)
    spans = series.unfold(1, 27, 2)
    with threads(3):
        assert torch.equal(torch.cat(te.ops.windows(series, 24, 2, 3), -1), spans)
        gathered = torch.cat(te.ops.gather_windows(series, index, 24, 3), -1)
    assert torch.equal(gathered, spans.flatten(0, 1))


def test_windows_may_be_changed_in_place_under_autograd():
    series = torch.ones(2, 4, requires_grad=True)
    te.ops.windows(series, 2)[0].mul_(2).sum().backward()
    assert series.grad.tolist() == [[2, 4, 2, 0]] * 2


def test_a_scale_alone_leaves_the_centre():
    series, index = torch.arange(8.0).view(2, 4), torch.tensor([[1, 0]])
    inputs, targets = te.ops.gather_windows(series, index, 3, scale=torch.tensor([1.0, 2.0]))
    assert (inputs.tolist(), targets.tolist()) == ([[2.0, 2.5, 3.0]], [[3.5]])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"size": 10}, ValueError, "10 values, too short for one window of 10"),
        ({"size": 0}, ValueError, "size must be at least 1"),
        ({"step": 0}, ValueError, "step must be at least 1"),
        ({"horizon": -1}, ValueError, "horizon must be at least 0"),
        ({"series": torch.arange(10)}, TypeError, "int64"),
        ({"series": [1.0, 2.0]}, TypeError, "must be a torch.Tensor"),
        ({"offsets": [0, 4, 11]}, ValueError, r"end at the number of values \(10\)"),
        ({"offsets": [0, 7, 4, 10]}, ValueError, "decrease from 7 to 4"),
        ({"offsets": [0.0, 10.0]}, TypeError, "integers"),
    ],
)
def test_refusals(change, error, message):
    with pytest.raises(error, match=message):
        te.ops.windows(**{"series": torch.zeros(10), "size": 3} | change)


@pytest.mark.parametrize("row", [[2, 0], [-1, 0], [0, -1], [0, 7], [0, 2**63 - 1]])
def test_a_window_outside_its_series_is_refused(any_backend, row):
    index = torch.tensor([[0, 0], row])
    with pytest.raises(IndexError, match="index"):
        te.ops.gather_windows(torch.zeros(2, 10), index, 3)
    with pytest.raises(IndexError, match="index"):
        te.ops.gather_windows(torch.zeros(20), index, 3, offsets=[0, 10, 20])
