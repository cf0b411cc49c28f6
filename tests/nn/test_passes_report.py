import pytest
import torch

import tsengine as te
from tsengine import layers


def test_it_counts_what_pruning_leaves():
    convs = [layers.Conv1d(4, 3, "relu", bias=False), layers.Conv1d(4, 3, "relu", dilation=2)]
    text = te.explain(te.Network(20, [*convs, layers.Last(), layers.Dense(1)]), steps=10)
    written, pruned = 18 * 12 + 14 * 48 + 4, 3 * 12 + 48 + 4
    assert f"A forward pass: {written} multiply-adds for each series as written, {pruned} " in text
    assert f"10 steps: {10 * written:,} multiply-adds for each series as written, " in text
    assert f"({10 * pruned} left)" in text


def test_a_long_receptive_field_is_streamed():
    text = te.explain(te.from_torch(te.models.TCN(), torch.zeros(2, 96, 1)))
    assert "stream: keeps earlier steps, and computes only the newest (322,016 left)" in text


def test_only_a_shared_model_is_folded():
    network = te.Network(30, [layers.Flatten(), layers.Dense(20), layers.Dense(1)])
    assert "fold: folds linear layers into one matrix (720 left)" in te.explain(network)
    assert "fold" not in te.explain(network.repeat(2))
    with te.backend("cpu", passes=["prune"]):
        assert "fold" not in te.explain(network)
    with te.backend("reference"):
        assert "without passes" in te.explain(network)


def test_a_network_that_cannot_be_rolled_out_has_only_its_forward_pass():
    text = te.explain(te.Network(5, [layers.Flatten(), layers.Dense(1)], channels=2))
    assert "A forward pass: 10 " in text
    assert "A rollout" not in text
    with pytest.raises(te.InputError, match="steps must be at least 1"):
        te.explain(te.Network(5, [layers.Dense(1)]), steps=0)
