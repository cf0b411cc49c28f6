"""torch's recurrent modules on the kernels."""

import sys
from collections.abc import Sequence
from operator import is_
from typing import Any

import torch
from torch import Tensor, nn
from torch._compile import _disable_dynamo
from torch.compiler import is_dynamo_compiling

from tsengine.layers.limits import MAX_LAYERS, MAX_WIDTH
from tsengine.nn import crossover
from tsengine.nn.eligibility import kernels_take, weights_fit
from tsengine.ops import recurrent as _registers_the_op  # noqa: F401

_CELLS = {"RNN_TANH": "tanh", "RNN_RELU": "relu", "GRU": "gru", "LSTM": "lstm"}
_GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}
_recurrence = torch.ops.tsengine.recurrence.default


class KernelRecurrence(nn.RNNBase):
    """Runs a valid call on the kernels. Any other goes to torch, for its result or its error."""

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        # Unless `allow_rnn` is set, torch.compile skips the methods of any recurrent module, and
        # would then compile each function that they call by itself.
        may_be_skipped = not is_dynamo_compiling() and "torch._dynamo" in sys.modules
        return self._forward_uncompiled(input, hx) if may_be_skipped else self._forward(input, hx)

    def _forward(self, input: Any, hx: Any) -> tuple[Any, Any]:
        if self._takes(input, hx):
            weights = [getattr(self, name) for name in self._flat_weights_names]
            if weights_fit(weights, input):
                return self._run(input, self._states(hx), weights)
        result: tuple[Any, Any] = super().forward(input, hx)
        return result

    _forward_uncompiled = _disable_dynamo(_forward)

    def _takes(self, x: Any, hx: Any) -> bool:
        if type(x) is not Tensor or x.is_nested or x.dim() not in (2, 3):
            return False
        *axes, channels = x.shape
        steps = axes.pop(-1 if self.batch_first else 0)  # what remains is the batch, if any
        # The size comes first, as a call that is too small for the kernels notices every check.
        least = least_batch(self, steps, x.dtype, torch.is_grad_enabled())
        if not crossover.kernels_win(axes[0] if axes else 1, least):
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
        present = map(self._parameters.get, self._flat_weights_names)
        return not all(map(is_, present, self._flat_weights)) and super()._weights_have_changed()

    def _states(self, hx: Any) -> Sequence[Tensor]:
        """h, and c in an LSTM. Nothing, if `hx` is None or of the wrong form."""
        if self.mode != "LSTM":
            return () if hx is None else (hx,)
        return hx if isinstance(hx, tuple | list) and len(hx) == 2 else ()

    def _run(self, x: Tensor, states: Sequence[Tensor], weights: list[Tensor]) -> tuple[Any, Any]:
        batched, parts = x.dim() == 3, 2 if self.mode == "LSTM" else 1
        if not batched:
            x, states = x.unsqueeze(0), [state.unsqueeze(1) for state in states]
        elif not self.batch_first:
            x = x.transpose(0, 1)

        # A state is [batch, layers * directions * parts * units], in that order.
        if states:
            state = torch.cat(list(states), dim=2).transpose(0, 1).flatten(1)
        else:
            cells = self.num_layers * (1 + self.bidirectional)
            state = x.new_zeros(x.shape[0], cells * parts * self.hidden_size)
        if self.bidirectional or (self.training and self.dropout > 0):
            y, final = self._layer_by_layer(x, weights, state)
        else:
            y, final = self._layers(x, weights, state, self.num_layers)

        # Like torch's, these are no views (`h.detach_()` needs that), and time-major is contiguous.
        pieces = final.split(self.hidden_size, dim=1)
        join = torch.stack if batched else torch.cat
        finals = tuple(join(pieces[part::parts]) for part in range(parts))
        if not batched:
            y = y.squeeze(0)
        elif not self.batch_first:
            y = y.transpose(0, 1).contiguous()
        return y, finals if parts == 2 else finals[0]

    def _layer_by_layer(
        self, x: Tensor, weights: list[Tensor], state: Tensor
    ) -> tuple[Tensor, Tensor]:
        directions, per_cell = 1 + self.bidirectional, 4 if self.bias else 2
        states = state.tensor_split(self.num_layers * directions, dim=1)
        finals = []
        for layer in range(self.num_layers):
            if layer and self.training and self.dropout > 0:
                # Drawn time-major, so that a seed gives the mask that it gives in torch.
                x = torch.dropout(x.transpose(0, 1).contiguous(), self.dropout, True)
                x = x.transpose(0, 1)
            outputs = []
            for backwards in range(directions):
                cell = layer * directions + backwards
                own = weights[cell * per_cell : (cell + 1) * per_cell]
                y, final = self._layers(x.flip(1) if backwards else x, own, states[cell], 1)
                outputs.append(y.flip(1) if backwards else y)
                finals.append(final)
            x = torch.cat(outputs, dim=2) if self.bidirectional else outputs[0]
        return x, torch.cat(finals, dim=1)

    def _layers(
        self, x: Tensor, weights: list[Tensor], state: Tensor, layers: int
    ) -> tuple[Tensor, Tensor]:
        row = torch._C._nn.flatten_dense_tensors(weights).unsqueeze(0)
        result: tuple[Tensor, Tensor] = _recurrence(
            x, row, state, _CELLS[self.mode], self.hidden_size, layers, 2 if self.bias else 0
        )
        return result


def lacks_kernel(module: nn.RNNBase) -> str | None:
    """What in the module's settings has no kernel."""
    if module.proj_size:
        return "projections have no kernel"
    if _width(module) > MAX_WIDTH or module.num_layers > MAX_LAYERS:
        return "it is past the engine's limits"
    return None


def least_batch(module: nn.RNNBase, steps: int, dtype: torch.dtype, gradients: bool) -> int:
    return crossover.for_recurrence(_GATES[module.mode], _width(module), steps, dtype, gradients)


def _width(module: nn.RNNBase) -> int:
    joined = module.bidirectional and module.num_layers > 1
    return max(module.input_size, module.hidden_size * (1 + joined))


class RNN(KernelRecurrence, nn.RNN):
    """`torch.nn.RNN`, with the same arguments, results, `state_dict` and errors."""


class GRU(KernelRecurrence, nn.GRU):
    """`torch.nn.GRU`, with the same arguments, results, `state_dict` and errors."""


class LSTM(KernelRecurrence, nn.LSTM):
    """`torch.nn.LSTM`, with the same arguments, results, `state_dict` and errors."""
