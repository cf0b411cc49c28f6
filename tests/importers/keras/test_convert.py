import os
import random
import subprocess
import sys
import tempfile
from unittest import mock

import numpy as np
import pytest
import torch
from packaging.version import Version
from sklearn.preprocessing import MinMaxScaler

import tsengine as te
from tsengine.importers import UnsupportedModel, from_keras

with (
    tempfile.TemporaryDirectory() as home,
    mock.patch.dict(os.environ, KERAS_BACKEND="torch", KERAS_HOME=home),
):
    keras = pytest.importorskip("keras")
L = keras.layers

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
    "Conv1d Conv1d Flatten Dense": lambda: sequential(
        *(L.Conv1D(3, 2, padding="same"), L.BatchNormalization(), L.ReLU(), L.AveragePooling1D(2)),
        *(L.Conv1D(2, 3, activation="swish", use_bias=False), L.Flatten(), L.Dense(2)),
    ),
    "Conv1d Activate MaxPool Mean Dense": lambda: sequential(
        *(L.Conv1D(3, 3, padding="causal", dilation_rate=2), L.ReLU(negative_slope=0.1)),
        *(L.MaxPooling1D(3, 2, "same"), L.GlobalAveragePooling1D(), L.Dense(2)),
    ),
    "Conv1d AvgPool MaxPool Last Dense": lambda: sequential(
        *(L.Conv1D(3, 4, strides=3, padding="same"), L.SpatialDropout1D(0.3)),
        *(L.AveragePooling1D(2, 1), L.GlobalMaxPooling1D(), L.Dense(6), L.Reshape((3, 2))),
    ),
    "RNN RNN Last Dense": lambda: sequential(
        *(L.Reshape((-1, 1)), L.SimpleRNN(3, return_sequences=True, use_bias=False)),
        *(L.SimpleRNN(4, "relu"), L.Dense(1)),
        shape=(6,),
    ),
    "GRU LSTM Last Dense": lambda: sequential(
        L.Normalization(mean=[3, -1], variance=[4, 0.5]),
        keras.Sequential([L.GRU(3, return_sequences=True), L.GaussianNoise(1), L.LSTM(4)]),
        *(L.BatchNormalization(center=False, scale=False), L.Dense(2)),
        *(L.Normalization(mean=[3, -1], variance=[4, 0.5], invert=True), L.Rescaling(0.5, 1)),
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
}


@pytest.mark.parametrize("kinds", MODELS)
def test_matches_the_original_in_one_step_and_in_rollout(kinds):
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
    torch.testing.assert_close(forecasts, series[:, window:])


@pytest.mark.filterwarnings("ignore:pooling discards")
@pytest.mark.parametrize("steps", [6, 7, 8])
@pytest.mark.parametrize(("size", "strides"), [(1, 3), (2, 1), (2, 3), (3, 2), (4, 2)])
def test_same_padding(steps, size, strides):
    if strides > size and Version(keras.__version__) < Version("3.9"):
        pytest.skip("Keras's torch backend computes a negative padding here before 3.9")
    for layer in (L.Conv1D(2, size, strides, "same"), L.MaxPooling1D(size, strides, "same")):
        model, x = sequential(layer, shape=(steps, 2)), torch.randn(3, steps, 2)
        torch.testing.assert_close(from_keras(model)(x), predict(model, x))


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


def two_inputs():
    inputs = [keras.Input((4,)), keras.Input((4,))]
    return keras.Model(inputs, L.Add()(inputs))


def patched():
    model = sequential(L.Dense(2))
    model.layers[0].call = lambda x, training=None: x
    return model


UNSUPPORTED = {
    "GRU 'g': it has reset_after=False": lambda: sequential(L.GRU(2, reset_after=False, name="g")),
    "go_backwards=True": lambda: sequential(L.LSTM(2, go_backwards=True)),
    "stateful=True": lambda: keras.Sequential([keras.Input((8, 2), 1), L.GRU(2, stateful=True)]),
    "return_state=True": lambda: functional(lambda x: L.LSTM(2, return_state=True)(x)[2]),
    "activation='relu'": lambda: sequential(L.LSTM(2, "relu")),
    "activation='sigmoid'": lambda: sequential(L.SimpleRNN(2, "sigmoid")),
    "recurrent_activation='hard_sigmoid'": lambda: sequential(L.GRU(2, "tanh", "hard_sigmoid")),
    "activation='.*test_convert.tanh'": lambda: sequential(L.LSTM(2, tanh)),
    "activation 'softmax' is not": lambda: sequential(L.Dense(2, "softmax")),
    "max_value=6": lambda: sequential(L.ReLU(6)),
    "Bidirectional .* not supported": lambda: sequential(L.Bidirectional(L.LSTM(2))),
    "GetItem .* not supported": lambda: functional(lambda x: x[:, 0]),
    "layer='Dropout'": lambda: sequential(L.TimeDistributed(L.Dropout(0.1))),
    "'channels_first'": lambda: sequential(L.Conv1D(2, 2, data_format="channels_first")),
    "groups=2": lambda: sequential(L.Conv1D(2, 2, groups=2)),
    "averages fewer steps": lambda: sequential(L.AveragePooling1D(3, padding="same")),
    "does not read all 8 steps": lambda: sequential(L.Reshape((4, 4)), L.LSTM(2)),
    "Doubled .* subclass": lambda: sequential(Doubled(2)),
    "Subclassed is a subclass": lambda: Subclassed([keras.Input((4,)), L.Dense(1)]),
    "2 inputs": two_inputs,
    "Add .* takes 2 tensors": lambda: functional(lambda x: L.Add()([x, L.Dense(2)(x)])),
    "called with training=": lambda: functional(lambda x: L.Dropout(0.1)(x, training=True)),
    "mixed_float16": lambda: sequential(L.Dense(1, dtype="mixed_float16")),
    "no input shape yet": lambda: keras.Sequential([L.Dense(1)]),
    "pass window=": lambda: sequential(L.LSTM(2), shape=(None, 1)),
    "its input must be": lambda: sequential(L.Dense(1), shape=(2, 2, 2)),
    "differs from the imported layers": patched,
}


@pytest.mark.parametrize("reason", UNSUPPORTED)
def test_the_error_names_what_is_unsupported(reason):
    with pytest.raises(UnsupportedModel, match=f"cannot import .*{reason}"):
        from_keras(UNSUPPORTED[reason]())


def test_bad_arguments():
    with pytest.raises(TypeError, match="must be a Keras 3 model, got Linear"):
        from_keras(torch.nn.Linear(1, 1))
    with pytest.raises(ValueError, match="window=5, but the model takes 8 steps"):
        from_keras(sequential(L.LSTM(2)), window=5)


def test_keras_is_not_imported_with_the_importers():
    code = "import sys, tsengine.importers; assert 'keras' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
