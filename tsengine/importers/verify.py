"""Comparisons with the running model, which show what one traced call cannot."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

from tsengine.backends.reference.layers import run_chain
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.imported_model import ImportedModel
from tsengine.importers.layout import from_engine, to_engine
from tsengine.importers.torch.tracing import call, private_copy

#: Batch sizes and spreads of the fresh inputs. The widest saturates tanh and sigmoid.
_TRIALS = ((2, 1.0), (32, 1.0), (17, 30.0), (16, 1000.0))
_LONE_TRIALS = 4
#: The difference allowed, as a share of the size of the terms that make up the result.
_MARGIN = {torch.float32: 3e-5, torch.float64: 1e-10}


def require(reading: ImportedModel, module: nn.Module, example: Tensor) -> None:
    """Refuses a reading that differs from the module on the example or on fresh inputs."""
    twin = private_copy(module)
    first = call(twin, example).clone()
    if not _same(call(twin, example), first):
        raise UnsupportedModel(
            "two calls on the same input differ, so it keeps a state or draws random numbers"
        )
    compare(reading, partial(call, twin), example, reading.dtype)
    _compare_alone(reading, twin, example)


def compare(
    reading: ImportedModel,
    model: Callable[[Tensor], Tensor],
    example: Tensor,
    precision: torch.dtype,
) -> None:
    """Refuses a reading that differs from `model`, which computes in `precision`."""
    for x in _inputs(reading, example):
        _compare_once(reading, x, model(x), _MARGIN[precision])


def training_differs(module: nn.Module, x: Tensor) -> bool:
    """Shows a branch on `self.training`, which leaves no sign in the graph."""
    twin = private_copy(module)
    evaluated = call(twin, x).clone()
    twin.train()
    try:
        return not _same(call(twin, x), evaluated)
    except UnsupportedModel:  # as when training needs a second argument
        return True


def _same(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and a.allclose(b, rtol=0, atol=0, equal_nan=True)


def _inputs(reading: ImportedModel, example: Tensor) -> Iterator[Tensor]:
    yield example
    for batch, spread in _TRIALS:
        yield _fresh(reading, example, batch, spread)


def _fresh(reading: ImportedModel, like: Tensor, batch: int, spread: float) -> Tensor:
    generator = torch.Generator().manual_seed(batch)
    steps, channels, _ = reading.chain.input
    x = spread * torch.randn(batch, steps, channels, generator=generator, device="cpu")
    return from_engine(x.to(like), reading.layout).contiguous()


def _compare_alone(reading: ImportedModel, twin: nn.Module, like: Tensor) -> None:
    """A batch of one often has a branch of its own, as around a batch norm."""
    x = _fresh(reading, like, _LONE_TRIALS, 1.0)
    # One result may be near zero by chance, so the size of the terms is taken from them all.
    _, _, terms = _expect(reading, x)
    for lone in x.split(1, reading.layout.index("B")):
        try:
            theirs = call(twin, lone.contiguous())
        except UnsupportedModel:  # it has no result to differ from
            return
        _compare_once(reading, lone, theirs, _MARGIN[reading.dtype], terms)


def _compare_once(
    reading: ImportedModel, x: Tensor, theirs: Tensor, margin: float, least_terms: float = 0.0
) -> None:
    exact, finite, terms = _expect(reading, x)
    batch = x.shape[reading.layout.index("B")]
    if batch == 1 and theirs.numel() == exact.numel():  # a bare squeeze() drops the batch
        theirs = theirs.reshape(exact.shape)
    trial = f"on a batch of {batch}"
    if theirs.shape != exact.shape:
        raise UnsupportedModel(
            f"{trial} it gives shape {list(theirs.shape)}, where the layers read give "
            f"{list(exact.shape)}: it depends on the batch size"
        )
    difference = (theirs - exact).where(finite, 0).abs().max()
    if not difference <= margin * max(terms, least_terms):
        raise UnsupportedModel(
            f"{trial} it differs from the layers read by {difference:.3g}: it depends on the "
            "batch size, or on something else that its graph does not show"
        )


def _expect(reading: ImportedModel, x: Tensor) -> tuple[Tensor, Tensor, float]:
    """The result, where float32 can hold it, and the size of the terms that make it up."""
    windows = to_engine(x, reading.layout).to(reading.dtype)
    exact, single = _run(reading, windows.double()), _run(reading, windows.float())
    finite = single.isfinite()
    exact, single = exact.where(finite, 0), single.where(finite, 0)
    # Terms can cancel and a recurrence can amplify. What float32 loses measures both.
    terms = exact.abs().max() + (single - exact).abs().max() / torch.finfo(torch.float32).eps
    return exact, finite, float(terms)


def _run(reading: ImportedModel, windows: Tensor) -> Tensor:
    y, _ = run_chain(reading.chain, windows, reading.weights(like=windows))
    return reading.output.apply(y.reshape(reading.chain.output_size(len(windows))))
