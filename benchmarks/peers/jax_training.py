"""A whole training loop as one JAX program, mapped over the models."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from benchmarks.peers.jax_graph import FORMS, weights_of
from benchmarks.workloads.training import Training


def whole_loop(job: Training) -> Callable:
    network, size = job.network, job.batch_size
    graph, form = network.architecture.graph, FORMS["JAX unrolled"]

    def loss(weights: dict, x: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.mean((form.forward(graph, weights, x)[0] - y) ** 2)

    def step(carried: tuple, batch: tuple) -> tuple:
        weights, mean, square, count = carried
        value, gradient = jax.value_and_grad(loss)(weights, *batch)
        count += 1
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
        square = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, square, gradient)
        rate, correction = job.lr / (1 - 0.9**count), (1 - 0.999**count) ** -0.5
        weights = jax.tree.map(
            lambda w, m, s: w - rate * m / (jnp.sqrt(s) * correction + 1e-8), weights, mean, square
        )
        return (weights, mean, square, count), value * len(batch[0])

    def train(weights: dict, x: jax.Array, y: jax.Array, orders: jax.Array) -> jax.Array:
        def epoch(carried: tuple, order: jax.Array) -> tuple:
            data, whole = (x[order], y[order]) if job.shuffle else (x, y), len(x) // size * size
            batches = [part[:whole].reshape(-1, size, part.shape[1]) for part in data]
            carried, totals = jax.lax.scan(step, carried, batches)
            rest = 0
            if whole < len(x):
                carried, rest = step(carried, [part[whole:] for part in data])
            return carried, (totals.sum() + rest) / len(x)

        zeros = jax.tree.map(jnp.zeros_like, weights)
        return jax.lax.scan(epoch, (weights, zeros, zeros, jnp.zeros((), x.dtype)), orders)[1]

    arguments = weights_of(network), *(jnp.asarray(t.cpu()) for t in (*job.rows, job.orders))
    program = jax.jit(jax.vmap(train, (0, 0, 0, None))).lower(*arguments).compile()
    return lambda: program(*arguments).block_until_ready()
