"""RNN, GRU and LSTM, with torch's equations and gate order."""

import triton.language as tl

from tsengine.backends.triton.activations import gate_sigmoid
from tsengine.backends.triton.language import constant, device
from tsengine.backends.triton.layers.recurrent import Recurrent


@constant
class RNN(Recurrent):
    blocks = ((0, 0),)

    @device
    def cell(self, sums: tl.tuple, state: tl.tuple) -> tl.tuple:
        h = self.activation.apply(sums[0])
        return (h,), (h,)

    @device
    def cell_backward(self, gates: tl.tuple, state: tl.tuple, dnext: tl.tuple) -> tl.tuple:
        return (self.activation.backward_from_output(gates[0], dnext[0]),), (self.y.zeros(),)


@constant
class GRU(Recurrent):
    blocks = ((0, 0), (1, 1), (2, None), (None, 2))  # the reset gate scales only h's term
    passes_h_on = True

    @device
    def cell(self, sums: tl.tuple, state: tl.tuple) -> tl.tuple:
        reset_gate, update_gate = gate_sigmoid(sums[0]), gate_sigmoid(sums[1])
        new_gate = self.activation.apply(sums[2] + reset_gate * sums[3])
        h = (state[0] - new_gate) * update_gate + new_gate
        return (h,), (reset_gate, update_gate, new_gate, sums[3])

    @device
    def cell_backward(self, gates: tl.tuple, state: tl.tuple, dnext: tl.tuple) -> tl.tuple:
        reset_gate, update_gate, new_gate, from_state = gates
        dnew = self.activation.backward_from_output(new_gate, dnext[0] * (1 - update_gate))
        dreset = dnew * from_state * reset_gate * (1 - reset_gate)
        dupdate = dnext[0] * (state[0] - new_gate) * update_gate * (1 - update_gate)
        return (dreset, dupdate, dnew, dnew * reset_gate), (dnext[0] * update_gate,)


@constant
class LSTM(Recurrent):
    blocks = ((0, 0), (1, 1), (2, 2), (3, 3))

    @device
    def cell(self, sums: tl.tuple, state: tl.tuple) -> tl.tuple:
        input_gate, forget_gate = gate_sigmoid(sums[0]), gate_sigmoid(sums[1])
        cell_gate, output_gate = self.activation.apply(sums[2]), gate_sigmoid(sums[3])
        c = forget_gate * state[1] + input_gate * cell_gate
        h = output_gate * self.activation.apply(c)
        return (h, c), (input_gate, forget_gate, cell_gate, output_gate)

    @device
    def cell_backward(self, gates: tl.tuple, state: tl.tuple, dnext: tl.tuple) -> tl.tuple:
        input_gate, forget_gate, cell_gate, output_gate = gates
        activated = self.activation.apply(forget_gate * state[1] + input_gate * cell_gate)
        dc = dnext[1] + self.activation.backward_from_output(activated, dnext[0] * output_gate)
        dsums = (
            dc * cell_gate * input_gate * (1 - input_gate),
            dc * state[1] * forget_gate * (1 - forget_gate),
            self.activation.backward_from_output(cell_gate, dc * input_gate),
            dnext[0] * activated * output_gate * (1 - output_gate),
        )
        return dsums, (self.y.zeros(), dc * forget_gate)
