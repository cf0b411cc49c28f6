"""`rollout` and `train` take data as users hold it: arrays, other dtypes, and single series."""

import numpy as np
import pandas as pd
import pytest
import torch

import tsengine as te
from tests.parity import assert_same_bits
from tsengine import layers

pytestmark = pytest.mark.filterwarnings("error")
COUNTS = np.random.default_rng(0).integers(0, 2, (3, 12))


def forecaster(dtype=torch.float32, **options):
    return te.Network(4, [layers.GRU(3), layers.Last(), layers.Dense(1)], dtype=dtype, **options)


def trained(network, data, **options):
    return te.train(network, data, steps=3, **options).network.weights


def read_only(array):
    array = array.astype(np.float32)
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(b"." + array.astype(float).tobytes(), offset=1).reshape(array.shape)


FORMS = {
    **{name: lambda a, name=name: a.astype(name) for name in ("f2", "f4", "f8", "i8", "u1", "?")},
    "big-endian": lambda a: a.astype(">f4"),
    "long double": lambda a: a.astype(np.longdouble),
    "read-only": read_only,
    "unaligned": unaligned,
    "negative strides": lambda a: np.flip(np.flip(a).astype(np.float32, order="C")),
    "column-major": lambda a: np.asfortranarray(a, np.float32),
    "masked": lambda a: np.ma.masked_array(a, mask=False),
    "pandas": lambda a: pd.DataFrame(a) if a.ndim == 2 else pd.Series(a),
    **{
        str(dtype): lambda a, dtype=dtype: torch.tensor(a).to(dtype)
        for dtype in (torch.float64, torch.bfloat16, torch.int64, torch.bool)
    },
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("form", FORMS)
def test_any_form_gives_what_a_tensor_of_the_networks_dtype_gives(form, dtype):
    network, convert, plain = forecaster(dtype), FORMS[form], torch.tensor(COUNTS, dtype=dtype)
    got = te.rollout(network, data := convert(COUNTS), 5)
    assert type(got) is (torch.Tensor if torch.is_tensor(data) else np.ndarray)
    assert_same_bits(torch.as_tensor(got), te.rollout(network, plain, 5))
    assert_same_bits(trained(network, data), trained(network, plain))
    rows = convert(COUNTS[:, :4]), convert(COUNTS[:, 4])
    assert_same_bits(trained(network, rows), trained(network, (plain[:, :4], plain[:, 4])))


def test_a_flipped_axis_of_one_element():
    series = COUNTS[:1].astype(np.float32)
    expected = te.rollout(forecaster(), series, 2)
    assert np.array_equal(te.rollout(forecaster(), series[::-1], 2), expected)


def test_a_broadcast_array_gives_no_warning():
    series, _ = np.broadcast_arrays(COUNTS[0].astype(np.float32), COUNTS)
    expected = te.rollout(forecaster(), series.copy(), 2)
    assert np.array_equal(te.rollout(forecaster(), series, 2), expected)


def test_training_reads_the_rows_of_a_frame_from_adjacent_memory(monkeypatch):
    from_rows, seen = te.engine.training_data.from_rows, []

    def spy(network, x, y, *others):
        seen.append(x.is_contiguous())
        return from_rows(network, x, y, *others)

    monkeypatch.setattr(te.engine.training_data, "from_rows", spy)
    trained(forecaster(), (pd.DataFrame(COUNTS[:, :4], copy=True), COUNTS[:, 4]))
    assert seen == [True]


def test_a_history_of_another_dtype_is_exported_for_any_length():
    class Forecast(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = forecaster()

        def forward(self, history):
            return te.rollout(self.network, history, 2)

    module, history = Forecast(), torch.tensor(COUNTS)
    any_length = [{1: torch.export.Dim("time", min=4)}]
    exported = torch.export.export(module, (history,), dynamic_shapes=any_length).module()
    assert_same_bits(exported(history[:, :4]), module(history[:, :4]))


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_a_masked_value_is_missing_and_the_array_is_left_as_it_was(dtype):
    masked, missing = np.ma.masked_array(COUNTS.astype(dtype)), torch.tensor(COUNTS).float()
    masked[1, -2], missing[1, -2] = np.ma.masked, torch.nan
    assert np.isnan(te.rollout(forecaster(), masked, 2)).all(1).tolist() == [False, True, False]
    assert_same_bits(trained(forecaster(), masked), trained(forecaster(), missing))
    assert np.array_equal(masked.data, COUNTS)


def test_a_gradient_reaches_a_history_of_another_dtype():
    history = torch.randn(2, 4, dtype=torch.float64, requires_grad=True)
    te.rollout(forecaster(), history, 2).sum().backward()
    assert history.grad.all()


@pytest.mark.parametrize(
    "options",
    [{}, {"origins": [5, -1]}, {"ensemble": True}, {"paths": 3, "noise": 0.5, "bounds": (0, 1)}],
    ids=str,
)
def test_a_single_series_leaves_out_the_first_axis(options):
    got = te.rollout(forecaster(), COUNTS[0], 5, **options)
    assert np.array_equal(got, te.rollout(forecaster(), COUNTS[:1], 5, **options)[0])


@pytest.mark.parametrize("future", [COUNTS[2, :5], COUNTS[2, :5, None]], ids=["flat", "column"])
def test_a_single_series_with_covariates(future):
    network, series = forecaster(roles=["target", "future"]), COUNTS[:2].T
    got = te.rollout(network, series, 5, future=future)
    assert np.array_equal(got, te.rollout(network, series[None], 5, future=future[None])[0])
    assert_same_bits(trained(network, series), trained(network, series[None]))


def test_a_single_series_trains_as_a_batch_of_one():
    assert_same_bits(trained(forecaster(), COUNTS[0]), trained(forecaster(), COUNTS[:1]))


def test_indices_noise_and_bounds_may_be_arrays_too():
    fleet, flat = forecaster().repeat(2), COUNTS.ravel()
    indices = {"offsets": [0, 16, 36], "model_index": [1, 0], "seed": [5, 6]}
    others = {"origins": [4, -1], "noise": [0.5, 1.0]}

    def results(convert):
        given, more = ({k: convert(v) for k, v in part.items()} for part in (indices, others))
        bounds = (convert([-1.0, 0.0]), None)
        forecasts = te.rollout(fleet, flat, 3, paths=2, bounds=bounds, **given, **more)
        return torch.from_numpy(forecasts), trained(fleet, flat, **given)

    reversed_views = results(lambda values: np.array(values[::-1])[::-1])
    torch.testing.assert_close(reversed_views, results(torch.tensor), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [complex, str, object, "datetime64[D]"])
def test_an_array_of_anything_but_real_numbers_is_refused(dtype):
    with pytest.raises(TypeError, match="history must hold real numbers"):
        te.rollout(forecaster(), COUNTS.astype(dtype), 2)
    with pytest.raises(TypeError, match="must hold real numbers"):
        trained(forecaster(), COUNTS.astype(dtype))


@pytest.mark.parametrize("layout", ["array", "tensor", "integers", "ragged", "device", "origins"])
def test_a_series_that_float32_cannot_resolve_runs_in_float64(layout):
    body = [te.layers.Normalize(), te.layers.Flatten(), te.layers.Dense(1), te.layers.Denormalize()]
    network = te.Network(7, body).requires_grad_(False)
    values = np.array([[0], [1e9], [1e5]]) + np.resize([3, 9, 4, 1, 20, 7, 5], 30)
    history, options = {
        "array": (values, {}),
        "tensor": (torch.tensor(values), {}),
        "integers": (values.astype(int), {}),
        "ragged": (values.ravel(), {"offsets": [0, 30, 60, 90]}),
        "device": (values, {"device": "cpu"}),
        "origins": (values, {"origins": [30]}),
    }[layout]
    got = np.asarray(te.rollout(network, history, 5, **options)).reshape(3, 5)
    assert got[1] - 1e9 == pytest.approx(got[0], abs=1e-4)
    assert np.array_equal(got[::2], te.rollout(network, values.astype(np.float32), 5)[::2])
    assert te.rollout(network, values[::2], 5).dtype == np.float32
    assert te.rollout(network, values[1], 5) == pytest.approx(got[1], abs=1e-4, rel=0)
