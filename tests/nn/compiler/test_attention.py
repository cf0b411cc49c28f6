"""torch's attention is one region with the ops around it, with torch's results and masks."""

import math

import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as attend

import tsengine as te
from tests.nn.witness import assert_same

pytestmark = pytest.mark.usefixtures("forced", "fresh_dynamo")
STEPS = 27  # enough for the backward pass to go in blocks, of which the last is short
FUTURE = torch.ones(STEPS, STEPS, dtype=torch.bool).triu(1)
PADDING = (torch.arange(STEPS) > 4 * torch.arange(5)[:, None]).view(5, 1, 1, STEPS)


class Heads(nn.Module):
    def __init__(self, attention):
        super().__init__()
        self.attention, self.project, self.drop = attention, nn.Linear(3, 18), nn.Dropout(0.5)

    def forward(self, x):
        query, key, value = self.project(x).view(len(x), -1, 3, 2, 3).permute(2, 0, 3, 1, 4)
        return self.drop(self.attention(query, key, value))


def written_out(query, key, value):
    with torch.no_grad():
        future = torch.ones(len(query), 1, STEPS, STEPS, dtype=torch.bool).triu(1)
    scores = query @ key.mT
    scores.masked_fill_(future, -math.inf)
    return scores.softmax(-1) @ value


ATTENTIONS = {
    "plain": lambda *xs: attend(*xs, dropout_p=0.1),
    "causal": lambda *xs: attend(*xs, dropout_p=0.3, is_causal=True, scale=0.7),
    "a row without keys": lambda *xs: attend(*xs, torch.ones(STEPS, STEPS).tril(-1) > 0, 0.1),
    "written out": written_out,
    "a shared mask": lambda q, k, v: (q @ k.mT).masked_fill(FUTURE, -1e9).softmax(-1) @ v,
    "masks of their own": lambda q, k, v: (q @ k.mT).masked_fill(PADDING, -math.inf).exp() @ v,
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention(name):
    model, x = Heads(ATTENTIONS[name]).double(), torch.randn(5, STEPS, 3).double()
    assert assert_same(te.accelerate(model, x), model, x.requires_grad_()) == ["region"]


def test_a_transformer_layer():
    model = nn.TransformerEncoderLayer(4, 2, 8, 0.2, batch_first=True).double()
    x, padding = torch.randn(5, STEPS, 4).double(), torch.rand(5, STEPS) < 0.3
    fast = te.accelerate(model, x)
    assert assert_same(fast, model, x, src_key_padding_mask=padding) == ["region"]


@pytest.mark.parametrize("need_weights", [False, True])
def test_multi_head_attention_on_other_keys(need_weights):
    model = nn.MultiheadAttention(4, 2, 0.2).double()
    x, memory = torch.randn(3, 5, 4).double(), torch.randn(7, 5, 4).double()
    fast = te.accelerate(model, x)
    assert assert_same(fast, model, x, memory, memory, need_weights=need_weights) == ["region"]


def test_the_layers_of_a_transformer_that_reads_its_mask():
    model, x = (
        nn.Transformer(4, 2, 1, 1, 8, batch_first=True).double(),
        torch.randn(5, 3, 4).double(),
    )
    mask = model.generate_square_subsequent_mask(3, dtype=torch.float64)
    assert assert_same(te.accelerate(model, x), model, x, x + 1, tgt_mask=mask) == ["region"] * 2
