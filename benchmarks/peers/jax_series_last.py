"""The rollout in JAX with the series along the last axis, where XLA's vectors lie.

Few people write it so, but it is much faster on narrow layers.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

from benchmarks.peers.jax_rollout import ACTIVATIONS, Weights, cell
from benchmarks.workloads.rollouts import Workload
from tsengine.layers import LSTM, Conv1d, Dense, Flatten, Last, Layer

#: Of weights [rows, columns, models] and values [..., columns, series].
Product = Callable[[jax.Array, jax.Array], jax.Array]


def _as_a_matrix(w: jax.Array, x: jax.Array) -> jax.Array:
    return _written_out(w, x) if w.shape[1] == 1 else w[..., 0] @ x


def _written_out(w: jax.Array, x: jax.Array) -> jax.Array:
    """Column by column, which XLA fuses into one loop. Each series may have its own weights."""
    return sum(w[:, column] * x[..., column, None, :] for column in range(w.shape[1]))


def _convolve(times: Product, layer: Conv1d, w: Weights, x: jax.Array) -> jax.Array:
    x = jnp.pad(x, (layer.pads, (0, 0), (0, 0)))
    kept = (len(x) - layer.kernel + 1) // layer.pool * layer.pool
    y = sum(times(w["weight"][:, tap], x[tap : tap + kept]) for tap in range(layer.kernel))
    y = ACTIVATIONS[layer.activation](y + w["bias"])
    return y.reshape(-1, layer.pool, *y.shape[1:]).mean(1)


def _recur(times: Product, layer: Layer, w: Weights, x: jax.Array, state: tuple | None) -> tuple:
    def step(state: tuple, value: jax.Array, from_zero: bool = False) -> tuple:
        from_input = times(w["weight_ih"], value) + w["bias_ih"]
        from_state = w.get("bias_hh", jnp.zeros_like(w["bias_ih"]))
        if not from_zero:
            from_state += times(w["weight_hh"], state[0])
        return cell(layer, from_input, from_state, state, 0), None

    if state is None:
        state, x = step((0, 0 if isinstance(layer, LSTM) else None), x[0], True)[0], x[1:]
    # Unrolled, written-out products would fuse into a loop that does each many times over.
    return jax.lax.scan(step, state, x, unroll=times is _as_a_matrix)[0]


def _forward(
    times: Product, layers: tuple, weights: list[Weights], x: jax.Array, state: tuple | None
) -> tuple:
    """[steps, series] -> forecasts [1, series], and the recurrent state."""
    x = x[:, None]
    for layer, w in zip(layers, weights, strict=True):
        if isinstance(layer, Dense):
            x = ACTIVATIONS[layer.activation](times(w["weight"], x) + w["bias"])
        elif isinstance(layer, Conv1d):
            x = _convolve(times, layer, w, x)
        elif isinstance(layer, Flatten):
            x = (x.swapaxes(0, 1) if layer.channels_first else x).reshape(-1, x.shape[-1])
        elif isinstance(layer, Last):
            x = x[-1] if x.ndim == 3 else x
        else:
            state = _recur(times, layer, w, x, state)
            x = state[0]
    return x, state


def scanned(workload: Workload, written_out: bool) -> Callable:
    network, steps = workload.network, workload.steps
    forward = partial(_forward, _written_out if written_out else _as_a_matrix, network.layers)

    def sliding(weights: list[Weights], history: jax.Array) -> jax.Array:
        def step(window: jax.Array, _: None) -> tuple:
            y = forward(weights, window, None)[0]
            return jnp.concatenate([window[1:], y]), y[0]

        return jax.lax.scan(step, history.T, length=steps)[1].T

    def carrying(weights: list[Weights], history: jax.Array) -> jax.Array:
        def step(carried: tuple, _: None) -> tuple:
            y, state = forward(weights, *carried)
            return (y, state), y[0]

        first = forward(weights, history.T, None)
        return jnp.concatenate([first[0], jax.lax.scan(step, first, length=steps - 1)[1]]).T

    weights = [network.layer_weights(position) for position in range(len(network.layers))]
    weights = jax.tree.map(lambda w: jnp.asarray(w.movedim(0, -1).contiguous().cpu()), weights)
    program = jax.jit(carrying if workload.carried_history else sliding)
    history = jnp.asarray(workload.history.cpu())
    return lambda: program(weights, history).block_until_ready()
