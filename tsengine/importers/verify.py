"""Checks an imported model numerically against the original."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tsengine.backends.reference.forward import run_graph
from tsengine.backends.torch_private import DispatchMode, OpOverload, tree_leaves
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.imported_model import ImportedModel
from tsengine.importers.trace.index import BATCH, is_index
from tsengine.importers.trace.tracer import whole_ops

#: Runs the original model on its own inputs.
Original = Callable[[list[Tensor]], Tensor]

#: Batch size, mean and standard deviation of the random inputs. The positive ones suit a logarithm,
#: and the widest saturate tanh and sigmoid.
_TRIALS = ((2, 0.0, 1.0), (32, 0.0, 1.0), (5, 6.0, 1.0), (17, 0.0, 30.0), (16, 0.0, 1000.0))
#: The tolerance, relative to the magnitude of the terms that make up the output.
_TOLERANCE = {torch.float32: 3e-5, torch.float64: 1e-10}
_PERTURBATION = 0.1  # of a parameter's size, or of this number itself where the parameter is zero
#: The batch that looks for branches is as large as takes a few tenths of a second, within these.
_LARGE_BATCH = (300, 2**16)
_LARGE_WORK = 2**29  # multiply-adds
_WORK_OF_A_VALUE = 64  # writing one to fresh memory takes about as long as so many


class Expected(NamedTuple):
    """What the imported layers give, as the engine lays it out."""

    values: Tensor  # in float64
    comparable: Tensor  # where float32 can hold them
    magnitude: float  # of their terms


def verify(model: ImportedModel, original: Original, example: Tensor) -> None:
    """Compares on the example, which is laid out for the engine, and on random inputs."""
    inputs = [example, *(random_input(model, example, *trial) for trial in _TRIALS)]
    for x, expected in zip(inputs, expected_outputs(model, *inputs), strict=True):
        check_output(model, expected, original(model.inputs.split(x)))


def random_input(
    model: ImportedModel, example: Tensor, batch: int, mean: float, std: float
) -> Tensor:
    """Class numbers are taken from the example, as others need not be valid."""
    generator = torch.Generator().manual_seed(batch)
    x = torch.randn(batch, *example.shape[1:], generator=generator, device="cpu")
    x, classes = (mean + std * x).to(example), list(model.class_channels)
    x[..., classes] = example[torch.arange(batch) % len(example)][..., classes]
    return x


def perturbed(model: ImportedModel, parameters: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Other values, as after training, for those that the layers can take new values of. A head
    that is still zero hides any difference before it."""
    kept = {*model.assumed, *model.computed, *model.weight_norms}
    kept.update(magnitude for magnitude, _ in model.weight_norms.values())
    generator = torch.Generator().manual_seed(0)

    def moved(x: Tensor) -> Tensor:
        noise = torch.randn(x.shape, generator=generator, device="cpu").to(x)
        return x + _PERTURBATION * noise * x.abs().where(x != 0, _PERTURBATION)

    return {name: moved(x) for name, x in parameters.items() if name not in kept and is_index(x)}


def expected_outputs(model: ImportedModel, *inputs: Tensor) -> list[Expected]:
    """For each batch. They run as one, as a long recurrence takes its time at any size."""
    x, sizes = torch.cat(inputs).to(model.dtype), list(map(len, inputs))
    results = (run_graph(model.graph, v, model.weights(v))[0] for v in (x.double(), x.float()))
    expected = []
    for exact, single in zip(*(y.split(sizes) for y in results), strict=True):
        finite = single.isfinite() & exact.isfinite()
        # Terms can cancel and a recurrence can amplify. The float32 rounding error measures both.
        error = (single - exact).where(finite, 0).abs().max() / torch.finfo(torch.float32).eps
        expected.append(Expected(exact, finite, float(exact.where(finite, 0).abs().max() + error)))
    return expected


def check_output(model: ImportedModel, expected: Expected, output: Tensor) -> None:
    """Raises UnsupportedModel if the original's `output` is not the imported model's."""
    batch = len(expected.values)
    values, comparable = map(model.output.apply, expected[:2])
    if batch == 1 and output.numel() == values.numel():  # a bare squeeze() drops the batch axis
        output = output.reshape(values.shape)
    if output.shape != values.shape:
        raise UnsupportedModel(
            f"on a batch of {batch} it gives shape {list(output.shape)}, where the imported layers "
            f"give {list(values.shape)}: it depends on the batch size"
        )
    output = output.to(values.device)
    must_agree = comparable | (output.isfinite() & ~values.isfinite())
    difference = (output - values).where(must_agree, 0).abs().max()
    if not difference <= _TOLERANCE[model.precision] * expected.magnitude:
        raise UnsupportedModel(
            f"on a batch of {batch} it differs from the imported layers by {difference:.3g}: it "
            "depends on the batch size, or on something else that its graph does not show"
        )


def check_branches(model: ImportedModel, original: Original, probe: Tensor) -> None:
    """Runs the model without gradients on a large batch, and raises if its ops change."""
    values = sum(stage.output.size for stage in model.graph.stages)
    affordable = _LARGE_WORK // (model.graph.multiply_adds + _WORK_OF_A_VALUE * values)
    repeats = min(max(affordable, _LARGE_BATCH[0]), _LARGE_BATCH[1]) // BATCH
    inputs, large_inputs = (model.inputs.split(probe.repeat(n, 1, 1)) for n in (1, repeats))
    with whole_ops(), _OpLog() as small:
        original(inputs)
    with whole_ops(), torch.no_grad(), _OpLog() as large:
        output = original(large_inputs)

    def match(a: Any, b: Any) -> bool:
        """An argument may grow with the batch, as the size of a view does."""
        both_nan = a != a and b != b
        return bool(a == b or both_nan or (type(a) is type(b) is int and a * repeats == b))

    if len(small.tokens) != len(large.tokens) or not all(map(match, small.tokens, large.tokens)):
        raise UnsupportedModel(
            f"its ops for a batch of {BATCH * repeats} without gradients are not those for one of "
            f"{BATCH} with them: it branches on the batch size, or on whether gradients are enabled"
        )
    exact, comparable, magnitude = expected_outputs(model, probe)[0]
    tiled = Expected(exact.repeat(repeats, 1, 1), comparable.repeat(repeats, 1, 1), magnitude)
    check_output(model, tiled, output)


class _OpLog(DispatchMode):
    """Each op, followed by its arguments other than tensors."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens: list[Any] = []

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if op.namespace != "profiler":  # whose handles cannot be compared
            arguments = tree_leaves((args, kwargs))
            self.tokens += [op, *(x for x in arguments if not isinstance(x, Tensor))]
        return op(*args, **(kwargs or {}))
