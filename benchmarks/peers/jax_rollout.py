"""The rollout as one JAX program: `jit` around a `scan` over the steps."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from benchmarks.peers.jax_graph import FORMS, weights_of
from benchmarks.workloads.rollouts import Workload


def scanned(workload: Workload, name: str) -> Callable:
    """In the form of this `name`."""
    form, architecture, steps = FORMS[name], workload.network.architecture, workload.steps
    graph, channels = architecture.window_graph, architecture.channels

    def sliding(weights: dict, window: jax.Array) -> jax.Array:
        def step(window: jax.Array, _: None) -> tuple:
            y = form.forward(graph, weights, window)[0]
            kept = jax.lax.slice_in_dim(window, channels, None, axis=form.time)
            return jnp.concatenate([kept, y], form.time), y

        return jax.lax.scan(step, window, length=steps)[1]

    def carrying(weights: dict, history: jax.Array) -> jax.Array:
        def step(carried: tuple, _: None) -> tuple:
            y, states = form.forward(architecture.carry_graph, weights, *carried)
            return (y, states), y

        first = form.forward(graph.with_window(workload.carried_history), weights, history)
        return jnp.concatenate([first[0][None], jax.lax.scan(step, first, length=steps - 1)[1]])

    def roll(weights: dict, history: jax.Array) -> jax.Array:
        loop = carrying if workload.carried_history else sliding
        if form.batch_last:
            return loop(weights, history.T).reshape(-1, len(history)).T
        return loop(weights, history).swapaxes(0, 1).reshape(len(history), -1)

    weights, history = weights_of(workload.network), jnp.asarray(workload.history.flatten(1).cpu())
    program = jax.jit(roll)
    if form.batch_last:
        weights = jax.tree.map(lambda w: jnp.moveaxis(w, 0, -1), weights)
    elif workload.per_series:
        program = jax.jit(jax.vmap(lambda weights, series: roll(weights, series[None])[0]))
    else:
        weights = jax.tree.map(lambda w: w[0], weights)
    return lambda: program(weights, history).block_until_ready()
