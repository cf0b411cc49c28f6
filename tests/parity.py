"""The parity promise, as a check."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from zlib import crc32

import hypothesis
import torch

import tsengine as te
from tests.gpu.stand_ins import INTERPRETED
from tests.strategies import draws
from tsengine import layers
from tsengine.backends.reference.forward import run_stage, run_stages, stage_weights
from tsengine.backends.reference.layers import affine
from tsengine.layers.recurrent import Recurrent

SHARE_OF_TERMS = {torch.float32: 1e-6, torch.float64: 1e-12}


def assert_parity(got, exact, terms, by_torch=None):
    """The error is at most 4 times torch's own in float32, or a fraction of the summed terms."""
    assert got.shape == exact.shape
    allowed = SHARE_OF_TERMS[got.dtype] * float(terms)
    if by_torch is not None and got.dtype == torch.float32:
        allowed = max(allowed, 4 * largest(by_torch - exact))
    assert largest(got - exact) <= allowed


def largest(tensor):
    return float(tensor.detach().abs().max()) if tensor.numel() else 0.0


def summed_terms(network, x, model_index=None):
    """The largest sum of absolute terms that any layer forms on `x`."""
    graph, weights = network.architecture.graph, network.weights.detach()
    weights = weights if model_index is None else weights[model_index]
    terms = [largest(x)]

    def run(position, inputs, state):
        stage = graph.stages[position]
        layer, w = stage.layer, stage_weights(stage, weights)
        y, final = run_stage(stage, w, inputs, state)
        sizes = {name: value.abs() for name, value in w.items()}
        magnitudes = [value.abs() for value in inputs]
        if isinstance(layer, layers.Dense | layers.Conv1d | layers.MatMul):
            terms.append(largest(run_stage(stage, sizes, magnitudes, None)[0]))
        elif isinstance(layer, Recurrent):
            from_input = affine(magnitudes[0], sizes["weight_ih"], sizes.get("bias_ih"))
            from_state = affine(y.abs(), sizes["weight_hh"], sizes.get("bias_hh"))
            terms.append(largest(from_input.amax(1) + from_state.amax(1)))
        elif layer == layers.Elementwise("multiply"):  # a scaling magnifies its centring's terms
            centring = graph.stages[stage.sources[0]]
            if centring.layer == layers.Elementwise("subtract"):
                terms.append(largest(sum(values[i].abs() for i in centring.sources) * inputs[1]))
        terms.append(largest(y))
        values.append(y)
        return y, final

    values = [x]
    run_stages(graph, x, None, run)
    return max(terms)


def by_reference(function, *arguments, **options):
    with te.backend("reference"):
        return function(*arguments, **options)


def each_instruction_set():
    """A context that forces each in turn."""
    return [te.backend("cpu", isa=isa) for isa in te.instruction_sets()]


@dataclass(frozen=True)
class Kernels:
    """The backend under test."""

    name: str

    def each(self):
        """A context that forces each of its builds in turn."""
        return each_instruction_set() if self.name == "cpu" else [te.backend(self.name)]

    def variants(self, passes):
        """Each build with every pass, one with only these `passes`, and the reference."""
        reference = [te.backend("reference")] * (self.name == "cpu")
        return [*self.each(), te.backend(self.name, passes=passes), *reference]

    def size(self, usual, interpreted):
        """Triton's interpreter takes a millisecond for every few operations on a tile."""
        return min(usual, interpreted) if self.name == "triton" and INTERPRETED else usual


def for_all(*strategies, examples, triton):
    """`given`, for a test whose first argument is `kernels`. Triton gets fewer examples, as each
    is interpreted, or else compiled."""

    def decorate(test):
        def run(kernels):
            @hypothesis.seed(crc32(test.__name__.encode()))
            @hypothesis.settings(max_examples=triton if kernels.name == "triton" else examples)
            @hypothesis.given(hypothesis.strategies.tuples(*strategies))
            def check(arguments):
                test(kernels, *arguments)

            check()

        return run

    return decorate


def for_draws(examples, triton, covering=frozenset()):
    """As `for_all`, for a test of `kernels` and a generator of random numbers.

    The test may return the features that an example exercised. Each of `covering` must then be
    among them, and `pytest -s` shows their counts.
    """

    def decorate(test):
        def run(kernels):
            seen = Counter()
            for rng in draws(test.__name__, triton if kernels.name == "triton" else examples):
                seen.update(test(kernels, rng))
            print(seen.most_common())
            missed = covering - seen.keys()
            assert not missed or kernels.name == "triton", f"never drawn: {sorted(missed)}"

        return run

    return decorate


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def assert_same_bits(got, expected):
    assert got.shape == expected.shape
    integers = torch.int32 if got.dtype == torch.float32 else torch.int64
    assert torch.equal(got.detach().view(integers), expected.detach().view(integers))
