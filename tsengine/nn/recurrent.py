"""torch's recurrent modules on the kernels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tsengine.backends.torch_private import (
    flatten_tensors,
    rnn_weights,
    rnn_weights_are_cached,
    skip_dynamo,
)
from tsengine.layers.limits import MAX_LAYERS, MAX_WIDTH
from tsengine.nn import crossover, gpu_crossover
from tsengine.nn.eligibility import kernels_take, weights_fit
from tsengine.ops.dropout import dropout
from tsengine.ops.recurrent import GATES, recurrence_op

_CELLS = {"RNN_TANH": "tanh", "RNN_RELU": "relu", "GRU": "gru", "LSTM": "lstm"}


class KernelRecurrence(nn.RNNBase):
    """Runs a valid call on the kernels. Any other goes to torch, for its result or its error."""

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        return self._forward(input, hx)

    # Unless `allow_rnn` is set, torch.compile skips the methods of any recurrent module, and would
    # then compile each function that they call by itself.
    @skip_dynamo
    def _forward(self, input: Any, hx: Any) -> tuple[Any, Any]:
        if self.takes(input, hx):
            weights = rnn_weights(self)
            if weights_fit(weights, input):
                return self.run(input, hx, weights)
        result: tuple[Any, Any] = super().forward(input, hx)
        return result

    def takes(self, x: Any, hx: Any) -> bool:
        if type(x) is not Tensor or x.is_nested or x.dim() not in (2, 3):
            return False
        axes = list(x.shape)
        channels, steps = axes.pop(), axes.pop(-1 if self.batch_first else 0)  # the batch remains
        # The size comes first, as a call that is too small for the kernels notices every check.
        batch = axes[0] if axes else 1
        least = least_batch(self, steps, x, torch.is_grad_enabled(), batch)
        if not crossover.kernels_win(batch, least):
            return False
        if not kernels_take(x) or lacks_kernel(self) or channels != self.input_size or steps == 0:
            return False
        if hx is None:
            return True
        shape = (self.num_layers * (1 + self.bidirectional), *axes, self.hidden_size)
        states = self._states(hx)
        return bool(states) and weights_fit(states, x) and all(s.shape == shape for s in states)

    def _weights_have_changed(self) -> bool:
        """torch asks at each call. A quicker answer pays for the choice of torch in a small one."""
        return not rnn_weights_are_cached(self) and super()._weights_have_changed()

    def _states(self, hx: Any) -> Sequence[Tensor]:
        """h, and c in an LSTM. Nothing, if `hx` is None or of the wrong form."""
        if self.mode != "LSTM":
            return () if hx is None else (hx,)
        return hx if isinstance(hx, tuple | list) and len(hx) == 2 else ()

    def run(self, x: Tensor, hx: Any, weights: list[Tensor]) -> tuple[Any, Any]:
        """A call that it `takes`."""
        states, batched = self._states(hx), x.dim() == 3
        if not batched:
            x, states = x.unsqueeze(1), [state.unsqueeze(1) for state in states]
        elif self.batch_first:
            x = x.transpose(0, 1)
        # Results are time-major in memory, as torch's are: a later dropout draws in that order.
        if self.bidirectional or (self.training and self.dropout > 0):
            y, h, c = self._layer_by_layer(x, weights, states)
        else:
            y, h, c = self._layers(x, weights, states, self.num_layers)
        if not batched:
            y, h, c = y.squeeze(1), h.squeeze(1), c.squeeze(1)
        elif self.batch_first:
            y = y.transpose(0, 1)
        return y, (h, c) if self.mode == "LSTM" else h

    def _layer_by_layer(
        self, x: Tensor, weights: list[Tensor], states: Sequence[Tensor]
    ) -> Sequence[Tensor]:
        directions, per_cell = 1 + self.bidirectional, 4 if self.bias else 2
        finals = []
        for layer in range(self.num_layers):
            if layer:
                x = dropout(x, self.dropout, self.training)
            outputs = []
            for backwards in range(directions):
                cell = layer * directions + backwards
                own = weights[cell * per_cell : (cell + 1) * per_cell]
                initial = [state[cell : cell + 1] for state in states]
                y, *final = self._layers(x.flip(0) if backwards else x, own, initial, 1)
                outputs.append(y.flip(0) if backwards else y)
                finals.append(final)
            x = torch.cat(outputs, dim=2) if self.bidirectional else outputs[0]
        h, c = (torch.cat(parts) for parts in zip(*finals, strict=True))
        return x, h, c

    def _layers(
        self, x: Tensor, weights: list[Tensor], states: Sequence[Tensor], layers: int
    ) -> Sequence[Tensor]:
        row = flatten_tensors(weights).unsqueeze(0)
        h, c = (*states, None, None)[:2]
        stack = (_CELLS[self.mode], self.hidden_size, layers, 2 if self.bias else 0)
        results: Sequence[Tensor] = recurrence_op(x, row, h, c, *stack)
        return results


def lacks_kernel(module: nn.RNNBase) -> str | None:
    """What in the module's settings has no kernel."""
    if module.proj_size:
        return "projections have no kernel"
    if _width(module) > MAX_WIDTH or module.num_layers > MAX_LAYERS:
        return "it is past the engine's limits"
    return None


def least_batch(
    module: nn.RNNBase, steps: int, like: Tensor, gradients: bool, batch: int = 1
) -> int:
    """For inputs of the dtype of `like`, on its device."""
    if like.is_cuda:
        return gpu_crossover.for_recurrence(_width(module), steps)
    gates = GATES[_CELLS[module.mode]]
    return crossover.for_recurrence(gates, _width(module), steps, like.dtype, gradients, batch)


def _width(module: nn.RNNBase) -> int:
    joined = module.bidirectional and module.num_layers > 1
    return max(module.input_size, module.hidden_size * (1 + joined))


class RNN(KernelRecurrence, nn.RNN):
    """`torch.nn.RNN`, with the same arguments, results, `state_dict` and errors."""


class GRU(KernelRecurrence, nn.GRU):
    """`torch.nn.GRU`, with the same arguments, results, `state_dict` and errors."""


class LSTM(KernelRecurrence, nn.LSTM):
    """`torch.nn.LSTM`, with the same arguments, results, `state_dict` and errors."""
