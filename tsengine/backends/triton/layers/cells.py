"""RNN, GRU and LSTM, with torch's equations and gate order."""

import triton.language as tl

from tsengine.backends.triton.activations import sigmoid
from tsengine.backends.triton.language import constant, device
from tsengine.backends.triton.layers.recurrent import Recurrent


@constant
class RNN(Recurrent):
    blocks = ((0, 0),)

    @device
    def cell(self, sums: tl.tuple, state: tl.tuple) -> tl.tuple:
        return (self.activation.apply(sums[0]),)

    @device
    def cell_backward(self, sums: tl.tuple, state: tl.tuple, dnext: tl.tuple) -> tl.tuple:
        return (self.activation.backward(sums[0], dnext[0]),), (self.y.zeros(),)


@constant
class GRU(Recurrent):
    blocks = ((0, 0), (1, 1), (2, None), (None, 2))  # the reset gate scales only h's term

    @device
    def activate_gates(self, sums: tl.tuple) -> tl.tuple:
        reset_gate = sigmoid(sums[0])
        new_gate = self.activation.apply(sums[2] + reset_gate * sums[3])
        return reset_gate, sigmoid(sums[1]), new_gate

    @device
    def cell(self, sums: tl.tuple, state: tl.tuple) -> tl.tuple:
        _, update_gate, new_gate = self.activate_gates(sums)
        return ((state[0] - new_gate) * update_gate + new_gate,)

    @device
    def cell_backward(self, sums: tl.tuple, state: tl.tuple, dnext: tl.tuple) -> tl.tuple:
        reset_gate, update_gate, new_gate = self.activate_gates(sums)
        dnew = self.activation.backward_from_output(new_gate, dnext[0] * (1 - update_gate))
        dreset = dnew * sums[3] * reset_gate * (1 - reset_gate)
        dupdate = dnext[0] * (state[0] - new_gate) * update_gate * (1 - update_gate)
        return (dreset, dupdate, dnew, dnew * reset_gate), (dnext[0] * update_gate,)


@constant
class LSTM(Recurrent):
    blocks = ((0, 0), (1, 1), (2, 2), (3, 3))

    @device
    def activate_gates(self, sums: tl.tuple) -> tl.tuple:
        return sigmoid(sums[0]), sigmoid(sums[1]), self.activation.apply(sums[2]), sigmoid(sums[3])

    @device
    def cell(self, sums: tl.tuple, state: tl.tuple) -> tl.tuple:
        input_gate, forget_gate, cell_gate, output_gate = self.activate_gates(sums)
        c = forget_gate * state[1] + input_gate * cell_gate
        return output_gate * self.activation.apply(c), c

    @device
    def cell_backward(self, sums: tl.tuple, state: tl.tuple, dnext: tl.tuple) -> tl.tuple:
        input_gate, forget_gate, cell_gate, output_gate = self.activate_gates(sums)
        activated = self.activation.apply(forget_gate * state[1] + input_gate * cell_gate)
        dc = dnext[1] + self.activation.backward_from_output(activated, dnext[0] * output_gate)
        dsums = (
            dc * cell_gate * input_gate * (1 - input_gate),
            dc * state[1] * forget_gate * (1 - forget_gate),
            self.activation.backward_from_output(cell_gate, dc * input_gate),
            dnext[0] * activated * output_gate * (1 - output_gate),
        )
        return dsums, (self.y.zeros(), dc * forget_gate)
