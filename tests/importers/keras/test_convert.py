import os
import random
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from packaging.version import Version
from sklearn.preprocessing import MinMaxScaler

import tsengine as te
from tests.importers.forecasters import BATCH_NORM
from tsengine.importers import UnsupportedModel, from_keras

with (
    tempfile.TemporaryDirectory() as home,
    mock.patch.dict(os.environ, KERAS_BACKEND="torch", KERAS_HOME=home),
):
    keras = pytest.importorskip("keras")
L = keras.layers
precision = pytest.importorskip("tsengine.importers.keras.precision")
stand_in = pytest.importorskip("tsengine.importers.keras.stand_in")

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")


def sequential(*layers, shape=(8, 2)):
    return keras.Sequential([keras.Input(shape), *layers])


def functional(function, shape=(8, 2)):
    x = keras.Input(shape)
    return keras.Model(x, function(x))


def trained(model):
    """Keras initialises biases to zero, which would hide a mistake in their order."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        low = 0.5 if "variance" in weight.name else -0.7
        weight.assign(rng.uniform(low, 0.7, weight.shape))
    return model


def predict(model, x):
    with torch.no_grad():
        return model(x.reshape(len(x), *model.inputs[0].shape[1:]).numpy()).cpu()


@pytest.fixture
def another_backend(monkeypatch):
    """With TensorFlow or JAX, no layer's own code can be traced."""
    monkeypatch.setattr(stand_in, "_can_trace_keras", lambda: False)


def shares_a_layer(x):
    twice = L.Dense(2, "tanh")
    inner = functional(lambda x: L.GRU(3, dropout=0.5)(x, training=False))
    return L.Dense(2)(inner(twice(twice(x))))


MODELS = {
    "Flatten Dense Activate Dense Dense Activate Dense": lambda: sequential(
        *(L.Dense(5, "leaky_relu"), L.Dropout(0.5), L.Dense(4, "gelu", use_bias=False)),
        *(L.Dense(4, L.LeakyReLU()), L.Dense(1), L.Activation("sigmoid")),
        shape=(6,),
    ),
    f"Conv1d {BATCH_NORM} Activate AvgPool Conv1d Flatten Dense": lambda: sequential(
        *(L.Conv1D(3, 2, padding="same"), L.BatchNormalization(), L.ReLU(), L.AveragePooling1D(2)),
        *(L.Conv1D(2, 3, activation="swish", use_bias=False), L.Flatten(), L.Dense(2)),
    ),
    "Conv1d Activate MaxPool Mean Dense": lambda: sequential(
        *(L.Conv1D(3, 3, padding="causal", dilation_rate=2), L.ReLU(negative_slope=0.1)),
        *(L.MaxPooling1D(3, 2, "same"), L.GlobalAveragePooling1D(), L.Dense(2)),
    ),
    "Conv1d AvgPool Reduce Dense": lambda: sequential(
        *(L.Conv1D(3, 4, strides=3, padding="same"), L.SpatialDropout1D(0.3)),
        *(L.AveragePooling1D(2, 1), L.GlobalMaxPooling1D(), L.Dense(6), L.Reshape((3, 2))),
    ),
    "RNN RNN Last Dense": lambda: sequential(
        *(L.Reshape((-1, 1)), L.SimpleRNN(3, return_sequences=True, use_bias=False)),
        *(L.SimpleRNN(4, "relu"), L.Dense(1)),
        shape=(6,),
    ),
    "Weight Subtract Weight Divide GRU LSTM Last Dense Weight Multiply Weight Add": lambda: (
        sequential(
            L.Normalization(mean=[3, -1], variance=[4, 0.5]),
            keras.Sequential([L.GRU(3, return_sequences=True), L.GaussianNoise(1), L.LSTM(4)]),
            *(L.Dense(2), L.Normalization(mean=[3, -1], variance=[4, 0.5], invert=True)),
        )
    ),
    "LSTM GRU Dense": lambda: sequential(
        L.LSTM(3, return_sequences=True, use_bias=False),
        L.GRU(3, return_sequences=True, use_bias=False),
        L.TimeDistributed(L.Dense(2)),
    ),
    "LSTM Flatten Dense": lambda: functional(
        lambda x: L.Dense(2)(L.Reshape((-1,))(L.LSTM(3, return_sequences=True)(x)))
    ),
    "Dense Dense GRU Last Dense": lambda: functional(shares_a_layer),
    "LSTM Slice LSTM Last Last Concatenate Dense": lambda: sequential(
        L.Bidirectional(L.LSTM(3, "relu")), L.Dense(2)
    ),
    "GRU Last Repeat GRU Dense Flatten": lambda: sequential(
        *(L.GRU(3, "relu"), L.RepeatVector(8), L.GRU(3, return_sequences=True)),
        L.TimeDistributed(L.Dense(2)),
    ),
}


@pytest.mark.parametrize("kinds", MODELS)
def test_matches_the_original_in_one_step_and_in_rollout(kinds, another_backend):
    model = trained(MODELS[kinds]())
    network = from_keras(model)
    assert " ".join(layer.kind for layer in network.layers) == kinds

    window, channels = network.window, network.channels
    series = history = torch.randn(5, window, channels, generator=torch.Generator().manual_seed(0))
    while series.shape[1] < window + 3:
        y = predict(model, series[:, -window:])
        y = y if network.architecture.graph.output.flat else y[:, -1]
        series = torch.cat([series, y.reshape(5, -1, channels)], dim=1)
    with torch.no_grad():
        torch.testing.assert_close(network(history).flatten(), predict(model, history).flatten())
        forecasts = te.rollout(network, history, 3, state="window")
    torch.testing.assert_close(forecasts, series[:, window : window + 3])


@pytest.mark.filterwarnings("ignore:pooling discards")
@pytest.mark.parametrize("steps", [6, 7, 8])
@pytest.mark.parametrize(("size", "strides"), [(1, 3), (2, 1), (2, 3), (3, 2), (4, 2)])
def test_same_padding(steps, size, strides):
    if strides > size and Version(keras.__version__) < Version("3.9"):
        pytest.skip("Keras's torch backend computes a negative padding here before 3.9")
    for layer in (L.Conv1D(2, size, strides, "same"), L.MaxPooling1D(size, strides, "same")):
        model, x = sequential(layer, shape=(steps, 2)), torch.randn(3, steps, 2)
        torch.testing.assert_close(from_keras(model)(x), predict(model, x))


def encoder_decoder(x):
    _, *state = L.Bidirectional(L.LSTM(2, return_state=True))(x)
    h, c = (L.Concatenate()(state[part::2]) for part in (0, 1))
    y = L.LSTM(4, return_sequences=True, go_backwards=True)(x[:, -3:], initial_state=[h, c])
    return L.Dense(2)(y)


def merges(x):
    a = L.LayerNormalization()(L.Conv1D(4, 3, padding="causal", groups=2, activation="elu")(x))
    b = L.Bidirectional(L.GRU(4, return_sequences=True), merge_mode="ave")(x)
    level = L.Dense(4, "softmax")(L.GlobalMaxPooling1D()(x))
    parts = [L.Add()([a, b, level]), L.Subtract()([a, b]), L.Multiply()([a, b])]
    return L.Dense(2)(L.Flatten()(L.Maximum()([L.Average()(parts), L.PReLU()(a)])))


def rearranges(x):
    y = L.Permute((2, 1))(L.ZeroPadding1D((1, 2))(L.Cropping1D((2, 0))(L.UpSampling1D()(x))))
    y = L.Rescaling(0.5, 1)(L.TimeDistributed(L.ReLU(0.5))(L.Dense(3)(y)))
    last, ops = x[:, -1:], keras.ops
    centered = (x - ops.mean(x, 1, keepdims=True))[:, ::3] / (1 + ops.std(x, 1, keepdims=True))
    return ops.transpose(y, (0, 2, 1)) * 2 - last + centered**2


class Gate(L.Layer):
    def build(self, shape):
        self.inner = L.Dense(shape[-1])

    def call(self, x):
        return x * keras.ops.sigmoid(self.inner(x))


def attends(x):
    y = L.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True) + Gate()(x)
    return L.GRU(2, reset_after=False)(L.Lambda(lambda y: y[:, -3:])(y))


@pytest.mark.parametrize("function", [encoder_decoder, merges, rearranges, attends])
def test_a_graph_goes_to_a_network_and_back(function, request):
    if function is encoder_decoder and Version(keras.__version__) < Version("3.1"):
        pytest.skip("Keras 3.0 cannot build a Bidirectional that returns its state")
    if function is not attends:
        request.getfixturevalue("another_backend")
    (model, other), x = (trained(functional(function)) for _ in range(2)), torch.randn(5, 8, 2)
    network = from_keras(model)
    torch.testing.assert_close(network(x), predict(model, x).flatten(1))
    network = te.train(network, torch.rand(3, 20, 2), epochs=1).network
    assert not network(x).allclose(predict(model, x).flatten(1))
    network.copy_to(other)
    torch.testing.assert_close(network(x), predict(other, x).flatten(1))


def test_frozen_layers_and_statistics_stay_and_reach_another_instance():
    def build():
        parts = L.Normalization(), L.BatchNormalization(), L.GRU(2), L.Dense(2)
        return sequential(*parts)

    model, other, x = trained(build()), build(), torch.randn(5, 8, 2)
    model.layers[0].adapt(x.numpy() + 3)
    model.layers[2].trainable = False
    network = te.train(from_keras(model), torch.rand(3, 20, 2), epochs=1).network
    network.copy_to(other)
    torch.testing.assert_close(network(x), predict(other, x))
    for ours, theirs in zip(other.layers[2].weights, model.layers[2].weights, strict=True):
        assert np.array_equal(ours.numpy(), theirs.numpy())
    with pytest.raises(te.InputError, match="not the model that was imported"):
        network.copy_to(sequential(L.GRU(2)))
    with pytest.raises(te.InputError, match="imported from a Keras model, got Linear"):
        network.copy_to(torch.nn.Linear(1, 1))


def test_a_model_that_is_frozen_as_a_whole_is_trained():
    model = sequential(L.BatchNormalization(), L.GRU(2), L.Dense(2))
    expected, model.trainable = from_keras(model).spec, False
    assert from_keras(model).spec == expected


def test_a_head_that_starts_at_zero_hides_nothing():
    by_batch = L.Lambda(lambda x: x / len(x), output_shape=(8, 2))
    model = sequential(by_batch, L.Dense(2, kernel_initializer="zeros"))
    with pytest.raises(UnsupportedModel, match="depends on the batch size"):
        from_keras(model)
    assert not model.weights[0].numpy().any()


def test_a_subclassed_model_in_a_sequential():
    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.rnn, self.head = L.GRU(3), L.Dense(2)

        def call(self, x):
            return self.head(self.rnn(x)) + x[:, -1]

    model, x = sequential(Model()), torch.randn(5, 8, 2)
    torch.testing.assert_close(from_keras(model)(x), predict(model, x))


def test_known_inputs_and_a_call(another_backend):
    past, ahead = keras.Input((8, 2)), keras.Input((3, 1))
    _, state = L.GRU(4, return_state=True)(past)
    weekday = L.Reshape((3, 2))(L.Embedding(7, 2)(ahead))
    y = L.GRU(4, return_sequences=True)(weekday, initial_state=state)
    model = trained(keras.Model([past, ahead], [L.Dense(1)(y), state]))
    with pytest.raises(UnsupportedModel, match="roles must name each"):
        from_keras(model)
    network = from_keras(model, roles=["target", "future"], call=lambda m, *xs: m(xs)[0][:, :2])
    x, future = torch.randn(5, 8, 2), torch.randint(7, (5, 3, 1)).float()
    expected = model([x.numpy(), future.numpy()])[0][:, :2].cpu()
    torch.testing.assert_close(te.rollout(network, x, 2, future=future), expected)


def test_has_as_many_weights_as_keras():
    rnns = [kind(3, return_sequences=True) for kind in (L.SimpleRNN, L.GRU, L.LSTM)]
    model = sequential(*rnns, L.Dense(2))
    network = from_keras(model)
    assert [layer.biases for layer in network.layers[:3]] == [1, 2, 1]
    assert network.weights.numel() == model.count_params()


def test_scalers_and_a_variable_length_input():
    rows = np.random.default_rng(0).normal([50, -3], [10, 2], size=(24, 2))
    scaler, target_scaler = MinMaxScaler().fit(rows), MinMaxScaler((-1, 1)).fit(rows[:, :1])
    model = trained(sequential(L.LSTM(3), L.Dense(1), shape=(None, 2)))
    network = from_keras(
        model, window=6, scaler=scaler, target_scaler=target_scaler, roles=["target", "past"]
    )
    expected = model.predict(scaler.transform(rows).reshape(4, 6, 2), verbose=0)
    forecasts = te.rollout(network, torch.tensor(rows).view(4, 6, 2).float(), 1).detach()
    np.testing.assert_allclose(forecasts[:, 0], target_scaler.inverse_transform(expected), 1e-5)


def test_an_adapted_normalization_of_a_table():
    rows = np.random.default_rng(0).normal([50, -3, 0], [10, 2, 1], size=(24, 3))
    model = sequential(L.Normalization(), L.Dense(1), shape=(3,))
    model.layers[0].adapt(rows)
    network = from_keras(model, roles=["target", "future", "future"])
    assert (network.window, network.channels) == (1, 3)
    x = torch.tensor(rows).float()
    torch.testing.assert_close(network(x), predict(model, x))


@pytest.mark.parametrize("nest", [lambda x: [x], lambda x: (x,), lambda x: {"lags": x}])
def test_float64_and_nested_tensors(nest):
    x = keras.Input((4,), dtype="float64", name="lags")
    model = keras.Model(nest(x), nest(L.Dense(1, dtype="float64")(x)))
    assert from_keras(model).weights.dtype == torch.float64


def test_has_no_side_effects():
    model = trained(sequential(L.Dropout(0.5), L.BatchNormalization(), L.LSTM(2, dropout=0.5)))

    def snapshot():
        generators = random.getstate(), repr(np.random.get_state()), torch.get_rng_state().tolist()
        return generators, [variable.numpy().tolist() for variable in model.variables]

    before = snapshot()
    from_keras(model).weights.detach().zero_()
    assert snapshot() == before


class Doubled(L.Dense):
    def call(self, x):
        return 2 * super().call(x)


class Subclassed(keras.Sequential):
    pass


def tanh(x):
    return 2 * keras.ops.tanh(x)


def three_inputs():
    inputs = [keras.Input((4,)) for _ in range(3)]
    return keras.Model(inputs, L.Add()(inputs))


def patched():
    model = sequential(L.Dense(2))
    model.layers[0].call = lambda x, training=None: x
    return model


UNSUPPORTED = {
    "GRU 'g': it has reset_after=False": lambda: sequential(L.GRU(2, reset_after=False, name="g")),
    "stateful=True": lambda: keras.Sequential([keras.Input((8, 2), 1), L.GRU(2, stateful=True)]),
    "activation='sigmoid'": lambda: sequential(L.SimpleRNN(2, "sigmoid")),
    "recurrent_activation='hard_sigmoid'": lambda: sequential(L.GRU(2, "tanh", "hard_sigmoid")),
    "activation='.*test_convert.tanh'": lambda: sequential(L.LSTM(2, tanh)),
    "'channels_first'": lambda: sequential(L.Conv1D(2, 2, data_format="channels_first")),
    "averages fewer steps": lambda: sequential(L.AveragePooling1D(3, padding="same")),
    "Doubled .* not supported, unless Keras runs on torch": lambda: sequential(Doubled(2)),
    "Subclassed is a subclass": lambda: Subclassed([keras.Input((4,)), L.Dense(1)]),
    "3 inputs": three_inputs,
    "2 things block it:\n- Gate .*\n- Masking .*masks steps": lambda: sequential(
        Gate(), L.Dense(2), L.Masking()
    ),
    "called with training=": lambda: functional(lambda x: L.Dropout(0.1)(x, training=True)),
    "mixed_float16": lambda: sequential(L.Dense(1, dtype="mixed_float16")),
    "no input shape yet": lambda: keras.Sequential([L.Dense(1)]),
    "pass window=": lambda: sequential(L.LSTM(2), shape=(None, 1)),
    "its input must be": lambda: sequential(L.Dense(1), shape=(2, 2, 2)),
    "differs from the imported layers": patched,
}


@pytest.mark.parametrize("reason", UNSUPPORTED)
def test_the_error_names_what_is_unsupported(reason, another_backend):
    with pytest.raises(UnsupportedModel, match=f"cannot import .*{reason}"):
        from_keras(UNSUPPORTED[reason]())


class Tf32:
    """A GPU under JAX or TensorFlow: products are in TF32, until that backend's switch is off."""

    def __init__(self, monkeypatch, backend):
        self.enabled = True
        config = SimpleNamespace(
            tensor_float_32_execution_enabled=lambda: self.enabled,
            enable_tensor_float_32_execution=lambda enabled: setattr(self, "enabled", enabled),
        )
        modules = {
            "jax": SimpleNamespace(default_matmul_precision=self.precision),
            "tensorflow": SimpleNamespace(config=SimpleNamespace(experimental=config)),
        }
        # Keras itself stays on torch.
        on_backend = SimpleNamespace(backend=SimpleNamespace(backend=lambda: backend))
        monkeypatch.setattr(precision, "keras", on_backend)
        monkeypatch.setattr(precision, "sys", SimpleNamespace(modules=modules))
        dense = L.Dense.call
        monkeypatch.setattr(L.Dense, "call", lambda layer, x: dense(layer, self.rounded(x)))

    def rounded(self, x):
        """TF32 keeps 10 of float32's 23 bits of mantissa."""
        return (x.view(torch.int32) & -(2**13)).view(torch.float32) if self.enabled else x

    @contextmanager
    def precision(self, name):
        with mock.patch.object(self, "enabled", name != "highest"):
            yield


@pytest.mark.parametrize("backend", ["jax", "tensorflow"])
@pytest.mark.parametrize("enabled", [True, False])
def test_a_model_is_verified_without_tf32_and_the_setting_is_kept(
    backend, enabled, another_backend, monkeypatch
):
    gpu = Tf32(monkeypatch, backend)
    gpu.enabled = enabled
    model = trained(sequential(L.Flatten(), L.Dense(5, "relu"), L.Dense(1)))
    assert len(from_keras(model).layers) == 3
    with pytest.raises(UnsupportedModel, match="differs from the imported layers"):
        from_keras(patched())
    assert gpu.enabled == enabled


def test_tf32_that_stays_on_is_too_coarse_to_verify(another_backend, monkeypatch):
    Tf32(monkeypatch, "a backend without a switch")
    with pytest.raises(UnsupportedModel, match="differs from the imported layers"):
        from_keras(trained(sequential(L.Flatten(), L.Dense(5, "relu"), L.Dense(1))))


def test_bad_arguments():
    with pytest.raises(TypeError, match="must be a Keras 3 model, got Linear"):
        from_keras(torch.nn.Linear(1, 1))
    with pytest.raises(ValueError, match="window=5, but the model takes 8 steps"):
        from_keras(sequential(L.LSTM(2)), window=5)


def test_keras_is_not_imported_with_the_importers():
    code = "import sys, tsengine.importers; assert 'keras' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
