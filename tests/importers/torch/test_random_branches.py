import random

import numpy as np
import pytest
import torch

import tsengine as te


class Dropping(torch.nn.Linear):
    def __init__(self, draw, rate):
        super().__init__(7, 1)
        self.taken = lambda: draw() < rate

    def forward(self, x):
        return super().forward(0 * x if self.taken() else x)


@pytest.mark.parametrize("generator", [random, np.random])
def test_a_seldom_taken_branch_is_found(generator):
    generator.seed(0)
    with pytest.raises(te.UnsupportedModel, match="draws random numbers"):
        te.from_torch(Dropping(generator.random, 0.02), torch.randn(8, 7))


def test_a_draw_that_decides_nothing_imports():
    """As teacher forcing does, at a rate of zero."""
    module, x = Dropping(random.random, 0), torch.randn(8, 7)
    torch.testing.assert_close(te.from_torch(module, x)(x), module(x))
