"""Long loops leak nothing: not on errors, nor for architectures and shapes that are new."""

import ctypes
import gc
import platform
import random
import sys

import numpy as np
import pytest
import torch

import tsengine as te
from tests.hardening.calls import Calls
from tests.ops.test_library import EVERY_OP
from tsengine import layers

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="asks glibc's malloc")
TURNS = 100
NETWORK = te.Network(3, [layers.GRU(2), layers.Last(), layers.Dense(1)])
CALLS = {name: getattr(Calls(random.Random(0)), name)() for name in EVERY_OP}
del CALLS["rollout_backward"]  # it is slow, and runs the others


class Heap(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = (
        ("before", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("between", ctypes.c_size_t * 2),
        ("used", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    )


def allocated():
    """Python's small objects, and the bytes that malloc has given out."""
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Heap
    heap = mallinfo()
    return np.array([sys.getallocatedblocks(), heap.used + heap.mapped])


def every_op(turn):
    for name, call in CALLS.items():
        getattr(torch.ops.tsengine, name)(**call)
    with te.backend("cpu", isa="baseline"):
        torch.autograd.grad(NETWORK(torch.ones(2, 3)).sum(), NETWORK.weights)


def errors(turn):
    freed = torch.ones(2, 3)
    freed.untyped_storage().resize_(0)
    for error, call in (
        (ValueError, lambda: te.rollout(NETWORK, torch.ones(2, 2), 1)),
        (ValueError, lambda: te.rollout(NETWORK, freed, 1)),
        (ValueError, lambda: torch.ops.tsengine.forward(freed, freed, f"[{turn}]")),
        (IndexError, lambda: te.ops.gather_windows(torch.ones(1, 5), torch.tensor([[0, 9]]), 2)),
        (MemoryError, lambda: NETWORK.repeat(2**50)),
    ):
        with pytest.raises(error):
            call()


def new_shapes(turn):
    chain = [layers.Activate("leaky_relu", turn / 1000), layers.Last()]
    network = te.Network(1, chain)
    te.rollout(network, torch.ones(1, 1), 1)
    te.train(NETWORK, torch.ones(1, 4), steps=1, lr=1 / turn)
    te.ops.conv_relu_pool(torch.ones(1, 1, turn), torch.ones(1, 1, 1), padding=turn)
    te.ops.recurrence(torch.ones(1, turn, 1), [[torch.ones(1, 1)] * 2], "relu")


@pytest.fixture
def old_objects_frozen():
    gc.freeze()  # or each collection would walk through all of torch
    yield
    gc.unfreeze()


@pytest.mark.parametrize("work", [every_op, errors, new_shapes])
def test_memory_levels_off_once_the_caches_are_full(old_objects_frozen, work):
    before = allocated()
    for first in range(1, 30 * TURNS, TURNS):
        for turn in range(first, first + TURNS):
            work(turn)
        objects, octets = (after := allocated()) - before
        if objects < TURNS / 2 and octets < TURNS * 16:
            break
        before = after
    assert objects < TURNS / 2
    assert octets < TURNS * 16
