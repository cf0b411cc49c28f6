"""The rollout as one JAX program: `jit` around a `scan` over the steps."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from benchmarks.workloads.rollouts import Workload
from tsengine.layers import GRU, LSTM, RNN, Conv1d, Dense, Flatten, Last, Layer
from tsengine.layers.recurrent import Recurrent

jax.config.update("jax_enable_x64", True)  # float32 arrays stay float32
jax.config.update("jax_default_matmul_precision", "highest")  # not TF32, on a GPU

Weights = dict[str, jax.Array]
ACTIVATIONS = {"relu": jax.nn.relu, "tanh": jnp.tanh, "sigmoid": jax.nn.sigmoid, None: lambda x: x}


def cell(
    layer: Layer, from_input: jax.Array, from_state: jax.Array, state: tuple, axis: int
) -> tuple:
    """The next state, from the two products. Units lie along `axis`."""
    h, c = state
    if isinstance(layer, RNN):
        return ACTIVATIONS[layer.activation](from_input + from_state), c
    if isinstance(layer, GRU):
        (xr, xz, xn), (hr, hz, hn) = jnp.split(from_input, 3, axis), jnp.split(from_state, 3, axis)
        new = jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn)
        return (h - new) * jax.nn.sigmoid(xz + hz) + new, c
    input_gate, forget_gate, candidate, output_gate = jnp.split(from_input + from_state, 4, axis)
    c = jax.nn.sigmoid(forget_gate) * c + jax.nn.sigmoid(input_gate) * jnp.tanh(candidate)
    return jax.nn.sigmoid(output_gate) * jnp.tanh(c), c


def recur(layer: Layer, w: Weights, x: jax.Array, state: tuple | None, unroll: bool):
    if state is None:
        zeros = jnp.zeros((len(x), layer.units), x.dtype)
        state = (zeros, zeros if isinstance(layer, LSTM) else None)

    def step(state: tuple, value: jax.Array) -> tuple:
        from_input = value @ w["weight_ih"].T + w["bias_ih"]
        from_state = state[0] @ w["weight_hh"].T + w.get("bias_hh", 0)
        return cell(layer, from_input, from_state, state, -1), None

    return jax.lax.scan(step, state, x.swapaxes(0, 1), unroll=unroll)[0]


def convolve(layer: Conv1d, w: Weights, x: jax.Array, unroll: bool) -> jax.Array:
    padding = layer.pads
    if unroll:  # a product for each tap
        x = jnp.pad(x, ((0, 0), padding, (0, 0)))
        positions = x.shape[1] - layer.kernel + 1
        y = sum(x[:, k : k + positions] @ w["weight"][:, k].T for k in range(layer.kernel))
    else:
        y = jax.lax.conv_general_dilated(
            x, w["weight"], (1,), [padding], dimension_numbers=("NWC", "OWI", "NWC")
        )
    y = ACTIVATIONS[layer.activation](y + w["bias"])
    pooled = y.shape[1] // layer.pool
    return y[:, : pooled * layer.pool].reshape(len(y), pooled, layer.pool, -1).mean(2)


def supports(layers: tuple) -> bool:
    """Dense layers, plain convolutions, and a recurrent layer whose last step alone is read."""
    for layer, after in zip(layers, (*layers[1:], None), strict=True):
        match layer:
            case Dense(bias=True) | Conv1d(bias=True, stride=1, dilation=1) | Flatten() | Last():
                known = True
            case _:
                known = isinstance(layer, Recurrent) and layer.biases and isinstance(after, Last)
        if not known or getattr(layer, "activation", None) not in ACTIVATIONS:
            return False
    return True


def forward(layers: tuple, weights: list[Weights], x: jax.Array, state: tuple | None, unroll: bool):
    """[batch, steps] -> forecasts [batch, 1], and the recurrent state."""
    x = x[..., None]
    for layer, w in zip(layers, weights, strict=True):
        if isinstance(layer, Dense):
            x = ACTIVATIONS[layer.activation](x @ w["weight"].T + w["bias"])
        elif isinstance(layer, Conv1d):
            x = convolve(layer, w, x, unroll)
        elif isinstance(layer, Flatten):
            x = (x.swapaxes(1, 2) if layer.channels_first else x).reshape(len(x), -1)
        elif isinstance(layer, Last):
            x = x[:, -1] if x.ndim == 3 else x  # a recurrence has kept no other step
        else:
            state = recur(layer, w, x, state, unroll)
            x = state[0]
    return x, state


def scanned(workload: Workload, unroll: bool) -> Callable:
    """With `unroll`, the loop inside a step is written out, which is faster on some rows."""
    network, steps = workload.network, workload.steps

    def sliding(weights: list[Weights], window: jax.Array) -> jax.Array:
        def step(window: jax.Array, _: None) -> tuple:
            y = forward(network.layers, weights, window, None, unroll)[0]
            return jnp.concatenate([window[:, 1:], y], axis=1), y[:, 0]

        return jax.lax.scan(step, window, length=steps)[1].T

    def carrying(weights: list[Weights], history: jax.Array) -> jax.Array:
        def step(carried: tuple, _: None) -> tuple:
            y, state = forward(network.layers, weights, *carried, unroll)
            return (y, state), y[:, 0]

        first = forward(network.layers, weights, history, None, unroll)
        return jnp.concatenate([first[0], jax.lax.scan(step, first, length=steps - 1)[1].T], axis=1)

    roll = carrying if workload.carried_history else sliding
    weights = [network.layer_weights(position) for position in range(len(network.layers))]
    weights = jax.tree.map(
        lambda w: jnp.asarray((w if workload.per_series else w[0]).cpu()), weights
    )
    each = jax.vmap(lambda weights, series: roll(weights, series[None])[0])
    program = jax.jit(each if workload.per_series else roll)
    history = jnp.asarray(workload.history.cpu())
    return lambda: program(weights, history).block_until_ready()
