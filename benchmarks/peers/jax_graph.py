"""A network in JAX: its stages are traced into one program, as written and without our passes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import jax
import jax.numpy as jnp

import tsengine as te
from benchmarks.peers.jax_gather import gather, reshaped
from tsengine import layers
from tsengine.layers import Graph
from tsengine.layers.base import weight_views
from tsengine.layers.recurrent import Recurrent
from tsengine.layers.sliding import Sliding

jax.config.update("jax_enable_x64", True)  # float32 arrays stay float32
jax.config.update("jax_default_matmul_precision", "highest")  # not TF32, on a GPU
# Every call is waited for, so handing it to another thread would only add to a small one's time.
jax.config.update("jax_cpu_enable_async_dispatch", False)

Array = jax.Array
Weights = dict[str, Array]
State = tuple[Array, ...]  # h, and an LSTM's c

_FUNCTIONS = {
    **{name: getattr(jax.nn, name) for name in ("relu", "sigmoid", "silu", "selu", "softplus")},
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": jax.nn.gelu,
}
_OPERATIONS = {
    "clamp_min": jnp.maximum,
    "clamp_max": jnp.minimum,
    "mask": lambda a, b: jnp.where(b != 0, a, 0),
}
_REDUCTIONS = {
    "mean_abs": lambda x, axis: jnp.abs(x).mean(axis),
    "mean_square": lambda x, axis: jnp.square(x).mean(axis),
}


def _function(table: dict, name: str) -> Callable:
    """Those that a table leaves out have the same name in `jax.numpy`."""
    return table.get(name) or getattr(jnp, name)


def weights_of(network: te.Network) -> dict[int, Array]:
    """Each weight tensor [models, *shape] by its offset, so that a tied one is there once."""
    return {
        stage.parameters[name].offset: jnp.asarray(view.contiguous())
        for stage in network.architecture.graph.stages
        for name, view in weight_views(stage.parameters, network.weights.detach().cpu()).items()
    }


@dataclass(frozen=True)
class Form:
    """A way to write a network. Which is the fastest depends on its sizes."""

    #: Values are [steps, width, batch] and weights [*shape, 1 or batch], and not [batch, steps,
    #: width] and [*shape]. Few people write it so, but XLA's vectors lie along the last axis.
    batch_last: bool = False
    #: A recurrence's steps are written out, as are the taps of a convolution or a pool.
    unroll: bool = False
    #: A product goes column by column, which XLA fuses into one loop. It needs `batch_last`.
    expanded: bool = False

    @property
    def time(self) -> int:
        return 0 if self.batch_last else 1

    @property
    def width(self) -> int:
        return self.time + 1

    def forward(
        self, graph: Graph, weights: dict[int, Array], x: Array, states: tuple[State, ...] = ()
    ) -> tuple[Array, tuple[State, ...]]:
        """The output and the final states. `x` and the output have steps and width as one axis."""
        x = jnp.expand_dims(x, self.time)
        values, finals = {0: reshaped(x, graph.input[:2], self.time)}, []
        for position, needed in sorted(graph.restrictions().items())[1:]:
            stage = graph.stages[position]
            w = {name: weights[block.offset] for name, block in stage.parameters.items()}
            inputs = [values.get(source, x) for source in stage.sources] or [x]  # x stands for none
            if not isinstance(stage.layer, Recurrent):
                values[position] = self._apply(stage.layer, w, inputs)
                continue
            state = tuple(part.squeeze(self.time) for part in inputs[1:])
            state = states[len(finals)] if states and stage.state_size else state
            keep_all = needed.gives.start < stage.input.steps - 1
            values[position], final = self._recur(stage.layer, w, inputs[0], state, keep_all)
            finals += [final] * bool(stage.state_size)
        y = values[len(graph.stages) - 1]
        return reshaped(y, (-1,), self.time), tuple(finals)

    def _apply(self, layer: layers.Layer, w: Weights, inputs: list[Array]) -> Array:
        x = inputs[0]
        match layer:
            case layers.Dense():
                return self._affine(w["weight"], w.get("bias"), x)
            case layers.Conv1d():
                return self._convolve(layer, w["weight"], x) + w.get("bias", 0)
            case layers.AvgPool():
                return self._pool(layer, x, jax.lax.add, 0.0) / layer.size
            case layers.MaxPool():
                return self._pool(layer, x, jax.lax.max, -jnp.inf)
            case layers.Activate(activation="leaky_relu" | "elu"):
                return getattr(jax.nn, layer.activation)(x, layer.slope)
            case layers.Activate():
                return _function(_FUNCTIONS, layer.activation)(x)
            case layers.Elementwise():
                return _function(_OPERATIONS, layer.operation)(*inputs).astype(x.dtype)
            case layers.Reduce():
                axis = getattr(self, layer.axis)
                return jnp.expand_dims(_function(_REDUCTIONS, layer.operation)(x, axis), axis)
            case layers.MatMul():
                return self._matmul(layer.groups, *inputs)
            case layers.Gather():
                return gather(layer.index, inputs, self.time)
            case layers.Constant():
                return self._for_each(jnp.array(layer.numbers, x.dtype), len(layer.numbers), x)
            case layers.Weight():
                return self._for_each(w["weight"], layer.width, x)
        raise NotImplementedError(f"the benchmarks have no JAX form of {layer.kind}")

    def _for_each(self, values: Array, width: int, like: Array) -> Array:
        steps = len(values) // width
        if self.batch_last:
            return jnp.broadcast_to(values.reshape(steps, width, -1), (steps, width, like.shape[2]))
        return jnp.broadcast_to(values.reshape(steps, width), (len(like), steps, width))

    def _affine(self, weight: Array, bias: Array | None, x: Array) -> Array:
        if not self.batch_last:
            y = x @ weight.T
        elif self.expanded or weight.shape[1] == 1:
            y = sum(weight[:, n] * x[..., n, None, :] for n in range(weight.shape[1]))
        else:
            y = weight[..., 0] @ x
        return y if bias is None else y + bias

    def _matmul(self, groups: int, a: Array, b: Array) -> Array:
        a, b = (reshaped(x, (groups, -1, x.shape[self.width]), self.time) for x in (a, b))
        y = (a[:, :, :, None] * b[:, None]).sum(2) if self.batch_last else a @ b
        return y.reshape(*y.shape[: self.time], -1, *y.shape[self.time + 2 :])

    def _padded(self, x: Array, pads: tuple[int, int], value: float = 0.0) -> Array:
        widths = [pads if axis == self.time else (0, 0) for axis in range(3)]
        return jnp.pad(x, widths, constant_values=value)

    def _taps(self, layer: Sliding, x: Array, padding: float = 0.0) -> list[Array]:
        """For each tap, what it reads at every step of the output."""
        x = self._padded(x, layer.pads, padding)
        count, stride = x.shape[self.time] - layer.taps[-1], layer.output_stride
        return [jax.lax.slice_in_dim(x, tap, tap + count, stride, self.time) for tap in layer.taps]

    def _convolve(self, layer: layers.Conv1d, weight: Array, x: Array) -> Array:
        if self.unroll or self.batch_last:
            taps = enumerate(self._taps(layer, x))
            return sum(self._affine(weight[:, n], None, tap) for n, tap in taps)
        sizes = (layer.stride,), [layer.pads], None, (layer.dilation,)
        return jax.lax.conv_general_dilated(x, weight, *sizes, ("NWC", "OWI", "NWC"))

    def _pool(self, layer: Sliding, x: Array, combine: Callable, identity: float) -> Array:
        size = len(layer.taps)
        if size == layer.output_stride and not any(layer.pads):
            count = x.shape[self.time] // size
            x = jax.lax.slice_in_dim(x, 0, count * size, axis=self.time)
            groups = reshaped(x, (count, size, -1), self.time)
            return jax.lax.reduce(groups, identity, combine, [self.time + 1])
        if self.unroll or self.batch_last:
            return reduce(combine, self._taps(layer, x, identity))
        sizes = (1, size, 1), (1, layer.output_stride, 1), [(0, 0), layer.pads, (0, 0)]
        return jax.lax.reduce_window(x, identity, combine, *sizes)

    def _recur(
        self, layer: Recurrent, w: Weights, x: Array, state: State, keep_all: bool
    ) -> tuple[Array, State]:
        """Unless it must `keep_all`, the steps before the last are zeros that nothing reads."""

        def step(state: State, value: Array) -> tuple[State, Array | None]:
            from_input = self._affine(w["weight_ih"], w.get("bias_ih"), value)
            if state:
                from_state = self._affine(w["weight_hh"], w.get("bias_hh"), state[0])
            else:
                from_state = jnp.zeros_like(from_input) + w.get("bias_hh", 0)
            state = _cell(layer, from_input, from_state, state or (0, 0), self.time)
            return state, state[0] if keep_all else None

        x, keep_all = jnp.moveaxis(x, self.time, 0), keep_all and layer.return_sequences
        first, _ = step(state, x[0])
        final, later = jax.lax.scan(step, first, x[1:], unroll=self.unroll)
        if keep_all:
            y = jnp.moveaxis(jnp.concatenate([first[0][None], later]), 0, self.time)
        else:
            unread = len(x) - 1 if layer.return_sequences else 0
            y = self._padded(jnp.expand_dims(final[0], self.time), (unread, 0))
        if layer.options.get("return_cell"):
            y = jnp.concatenate([y, jnp.expand_dims(final[1], self.time)], self.time)
        return y, final


def _cell(layer: Recurrent, from_input: Array, from_state: Array, state: State, axis: int) -> State:
    """The next state, from the two products. Units lie along `axis`."""
    squash, sigmoid = _function(_FUNCTIONS, layer.activation), jax.nn.sigmoid
    if isinstance(layer, layers.RNN):
        return (squash(from_input + from_state),)
    if isinstance(layer, layers.GRU):
        (xr, xz, xn), (hr, hz, hn) = jnp.split(from_input, 3, axis), jnp.split(from_state, 3, axis)
        new = squash(xn + sigmoid(xr + hr) * hn)
        return ((state[0] - new) * sigmoid(xz + hz) + new,)
    input_gate, forget_gate, candidate, output_gate = jnp.split(from_input + from_state, 4, axis)
    c = sigmoid(forget_gate) * state[1] + sigmoid(input_gate) * squash(candidate)
    return sigmoid(output_gate) * squash(c), c


FORMS = {
    "JAX": Form(),
    "JAX unrolled": Form(unroll=True),
    "JAX batch-last": Form(batch_last=True, unroll=True),
    # Unrolled, expanded products would fuse into a loop that does each many times over.
    "JAX expanded matmul": Form(batch_last=True, expanded=True),
}
