"""Checks for what one trace of a module cannot show: kept state, randomness and branches."""

from functools import partial

from torch import Tensor, nn

from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.imported_model import ImportedModel
from tsengine.importers.torch.tracing import forecast_of, private_copy
from tsengine.importers.verify import (
    Expected,
    check_branches,
    check_output,
    expected_outputs,
    random_input,
    verify,
)

_SINGLE_SEQUENCES = 4


def verify_module(model: ImportedModel, module: nn.Module, example: Tensor, probe: Tensor) -> None:
    """Raises UnsupportedModel unless `module` is deterministic and matches the imported model."""
    run, split = partial(forecast_of, private_copy(module)), model.inputs.split
    if not _identical(run(split(example)).clone(), run(split(example))):
        raise UnsupportedModel(
            "two calls on the same input differ, so it keeps a state or draws random numbers"
        )
    verify(model, run, example)
    check_branches(model, run, probe)

    # A batch of one often has a branch of its own, as around a batch norm.
    x = random_input(model, example, _SINGLE_SEQUENCES, 0.0, 1.0)
    values, comparable, magnitude = expected_outputs(model, x)[0]  # one may be near zero
    for single, value, mask in zip(x.split(1), values.split(1), comparable.split(1), strict=True):
        try:
            output = run(split(single))
        except UnsupportedModel:  # it does not run at this size, so there is nothing to compare
            return
        check_output(model, Expected(value, mask, magnitude), output)


def differs_in_training(model: ImportedModel, module: nn.Module, probe: Tensor) -> bool:
    """Detects a branch on `self.training`, which leaves no sign in the graph."""
    clone, split = private_copy(module), model.inputs.split
    evaluated = forecast_of(clone, split(probe)).clone()
    clone.train()
    try:
        return not _identical(forecast_of(clone, split(probe)), evaluated)
    except UnsupportedModel:  # as when training needs a second argument
        return True


def _identical(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and a.allclose(b, rtol=0, atol=0, equal_nan=True)
