"""Checks an imported model numerically against the original."""

from collections.abc import Callable

import torch
from torch import Tensor

from tsengine.backends.reference.layers import run_graph
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.imported_model import ImportedModel
from tsengine.importers.layout import from_engine, to_engine

#: Batch sizes and standard deviations of the random inputs. The widest saturates tanh and sigmoid.
_TRIALS = ((2, 1.0), (32, 1.0), (17, 30.0), (16, 1000.0))
#: The tolerance, relative to the magnitude of the terms that make up the output.
_TOLERANCE = {torch.float32: 3e-5, torch.float64: 1e-10}


def verify(
    model: ImportedModel, original: Callable[[Tensor], Tensor], example: Tensor, dtype: torch.dtype
) -> None:
    """Compares on the example and on random inputs. `original` computes in `dtype`."""
    for x in (example, *(random_input(model, example, *trial) for trial in _TRIALS)):
        check_output(model, x, original(x), dtype)


def random_input(model: ImportedModel, like: Tensor, batch: int, std: float) -> Tensor:
    generator = torch.Generator().manual_seed(batch)
    steps, channels, _ = model.chain.input
    x = std * torch.randn(batch, steps, channels, generator=generator, device="cpu")
    return from_engine(x.to(like), model.layout).contiguous()


def check_output(
    model: ImportedModel, x: Tensor, output: Tensor, dtype: torch.dtype, min_magnitude: float = 0.0
) -> None:
    """Raises UnsupportedModel if the original's `output` on `x` is not the imported model's."""
    expected, finite, magnitude = expected_output(model, x)
    batch = x.shape[model.layout.index("B")]
    if batch == 1 and output.numel() == expected.numel():  # a bare squeeze() drops the batch axis
        output = output.reshape(expected.shape)
    if output.shape != expected.shape:
        raise UnsupportedModel(
            f"on a batch of {batch} it gives shape {list(output.shape)}, where the imported layers "
            f"give {list(expected.shape)}: it depends on the batch size"
        )
    difference = (output - expected).where(finite, 0).abs().max()
    if not difference <= _TOLERANCE[dtype] * max(magnitude, min_magnitude):
        raise UnsupportedModel(
            f"on a batch of {batch} it differs from the imported layers by {difference:.3g}: it "
            "depends on the batch size, or on something else that its graph does not show"
        )


def expected_output(model: ImportedModel, x: Tensor) -> tuple[Tensor, Tensor, float]:
    """The output in float64, a mask of where float32 can hold it, and its terms' magnitude."""
    windows = to_engine(x, model.layout).to(model.dtype)
    exact, single = _run(model, windows.double()), _run(model, windows.float())
    finite = single.isfinite()
    exact, single = exact.where(finite, 0), single.where(finite, 0)
    # Terms can cancel and a recurrence can amplify. The float32 rounding error measures both.
    magnitude = exact.abs().max() + (single - exact).abs().max() / torch.finfo(torch.float32).eps
    return exact, finite, float(magnitude)


def _run(model: ImportedModel, windows: Tensor) -> Tensor:
    y, _ = run_graph(model.chain, windows, model.weights(like=windows))
    return model.output.apply(y.reshape(model.chain.output_size(len(windows))))
