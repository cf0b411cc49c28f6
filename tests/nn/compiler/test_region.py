import pytest
import torch
from torch import nn

import tsengine as te
from tests.nn.witness import assert_same


class Joined(nn.Linear):
    def forward(self, before, x, after):
        return super().forward(torch.cat([before.tanh(), torch.cat([x, after], 1).flip(1)], 1))


@pytest.mark.usefixtures("forced", "fresh_dynamo")
@pytest.mark.parametrize("wanted", [(1,), (0, 1), (0, 2)])
def test_only_some_inputs_need_a_gradient(wanted):
    model = Joined(9, 2).double()
    inputs = [torch.randn(5, 3).double().requires_grad_(n in wanted) for n in range(3)]
    assert assert_same(te.accelerate(model, None), model, *inputs) == ["region"]
