"""Elman, GRU and LSTM, with torch's equations and gate order."""

import triton.language as tl

from tsengine.backends.triton.activations import sigmoid, tanh
from tsengine.backends.triton.language import constant, device
from tsengine.backends.triton.layers.recurrent import Recurrent


@constant
class Elman(Recurrent):
    blocks = ((0, 0),)

    @device
    def cell(self, sums: tl.tuple, state: tl.tuple) -> tl.tuple:
        return (self.activation.apply(sums[0]),)

    @device
    def pull_cell(self, sums: tl.tuple, state: tl.tuple, dnext: tl.tuple) -> tl.tuple:
        return (self.activation.pull_back(sums[0], dnext[0]),), (self.y.zeros(),)


@constant
class Gru(Recurrent):
    blocks = ((0, 0), (1, 1), (2, None), (None, 2))  # the reset gate scales only h's share

    @device
    def open(self, sums: tl.tuple) -> tl.tuple:
        reset = sigmoid(sums[0])
        return reset, sigmoid(sums[1]), tanh(sums[2] + reset * sums[3])

    @device
    def cell(self, sums: tl.tuple, state: tl.tuple) -> tl.tuple:
        _, update, fresh = self.open(sums)
        return ((state[0] - fresh) * update + fresh,)

    @device
    def pull_cell(self, sums: tl.tuple, state: tl.tuple, dnext: tl.tuple) -> tl.tuple:
        reset, update, fresh = self.open(sums)
        dfresh = dnext[0] * (1 - update) * (1 - fresh * fresh)
        dreset = dfresh * sums[3] * reset * (1 - reset)
        dupdate = dnext[0] * (state[0] - fresh) * update * (1 - update)
        return (dreset, dupdate, dfresh, dfresh * reset), (dnext[0] * update,)


@constant
class Lstm(Recurrent):
    blocks = ((0, 0), (1, 1), (2, 2), (3, 3))

    @device
    def open(self, sums: tl.tuple) -> tl.tuple:
        return sigmoid(sums[0]), sigmoid(sums[1]), tanh(sums[2]), sigmoid(sums[3])

    @device
    def cell(self, sums: tl.tuple, state: tl.tuple) -> tl.tuple:
        admit, forget, candidate, emit = self.open(sums)
        c = forget * state[1] + admit * candidate
        return emit * tanh(c), c

    @device
    def pull_cell(self, sums: tl.tuple, state: tl.tuple, dnext: tl.tuple) -> tl.tuple:
        admit, forget, candidate, emit = self.open(sums)
        squashed = tanh(forget * state[1] + admit * candidate)
        dc = dnext[1] + dnext[0] * emit * (1 - squashed * squashed)
        dsums = (
            dc * candidate * admit * (1 - admit),
            dc * state[1] * forget * (1 - forget),
            dc * admit * (1 - candidate * candidate),
            dnext[0] * squashed * emit * (1 - emit),
        )
        return dsums, (self.y.zeros(), dc * forget)
