"""Calls from several Python threads at once, and from forked processes."""

import multiprocessing
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import torch
from torch.utils.data import DataLoader

import tsengine as te
from tests.hardening.calls import Calls
from tests.hardening.fuzzing import EFFORT
from tests.ops.test_library import EVERY_OP
from tsengine import layers
from tsengine.backends import forced

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
THREADS = 4
NETWORK = te.Network(7, [layers.GRU(8), layers.Last(), layers.Dense(1)])
SERIES = torch.rand(600, 12, generator=torch.Generator().manual_seed(0))

# Each thread is the first to use its part of the package.
FIRST_USE = """
import sys, threading, torch, tsengine as te
from concurrent.futures import ThreadPoolExecutor

def network():
    return te.Network(3, [te.layers.Flatten(), te.layers.Dense(1)])

uses = [
    lambda: te.rollout(network(), torch.ones(2, 3), 4).shape[1],
    lambda: te.train(network(), torch.ones(2, 9), epochs=4).losses.shape[1],
    lambda: te.ops.windows(torch.ones(9), 4)[0].shape[1],
    lambda: te.nn.GRU(1, 4)(torch.ones(3, 2, 1))[0].shape[2],
    lambda: 4 * callable(te.from_torch),
    lambda: te.layers.Dense(4).units,
    lambda: 4 * (te.instruction_set() in te.instruction_sets()),
    lambda: te.Forecaster(4).settings.h,
]
sys.setswitchinterval(1e-5)
start = threading.Barrier(len(uses))
with ThreadPoolExecutor(len(uses)) as pool:
    print(*pool.map(lambda use: (start.wait(), use())[1], uses))
"""


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def at_once(work):
    """work(0), work(1), ... on threads that take turns as often as Python lets them."""
    start, before = Barrier(THREADS), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(lambda number: (start.wait(), work(number))[1], range(THREADS)))
    finally:
        sys.setswitchinterval(before)


def assert_same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)


def forecast_and_train(seed):
    forecast = te.rollout(NETWORK, SERIES, 3, paths=2, noise=0.1, seed=seed)
    (gradient,) = torch.autograd.grad(NETWORK(SERIES[:, :7]).sum(), NETWORK.weights)
    fit = te.train(NETWORK, SERIES, steps=2, batch_size=512, seed=seed)
    return forecast.detach(), gradient, fit.network.weights.detach()


def test_every_op_gives_each_thread_its_own_answer():
    def work(number):
        rng = random.Random(number)
        calls = [(name, getattr(Calls(rng), name)()) for name in EVERY_OP * EFFORT]
        return [getattr(torch.ops.tsengine, name)(**call) for name, call in calls]

    assert_same(at_once(work), [work(number) for number in range(THREADS)])


def test_threads_share_a_network_while_each_call_has_threads_of_its_own(two_threads):
    assert_same(at_once(forecast_and_train), [forecast_and_train(n) for n in range(THREADS)])


def test_a_forced_backend_holds_for_its_own_thread_alone():
    choices = [("reference", None), *(("cpu", isa) for isa in te.instruction_sets() * THREADS)]
    inside = Barrier(THREADS)

    def work(number):
        name, isa = choices[number]
        with te.backend(name, isa=isa):
            inside.wait()
            seen = forced(), isa and te.instruction_set()
            inside.wait()
        return seen, forced()

    assert at_once(work) == [(choice, None) for choice in choices[:THREADS]]


def test_threads_may_race_to_load_the_package():
    assert subprocess.check_output([sys.executable, "-c", FIRST_USE]).split() == [b"4"] * 8


def test_loader_workers_run_the_kernels_after_the_parent_has_used_threads(two_threads):
    expected = [forecast_and_train(seed) for seed in range(2)]
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 120}
    loader = DataLoader(range(2), batch_size=None, collate_fn=forecast_and_train, **options)
    assert_same(list(loader), expected)


def as_lists(seed):
    return [tensor.tolist() for tensor in forecast_and_train(seed)]


def test_a_plain_fork_does_not_wait_for_the_threads_of_its_parent(two_threads):
    expected = as_lists(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(as_lists, [0]).get(timeout=120) == expected
    assert torch.get_num_threads() == 2
