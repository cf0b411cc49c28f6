"""Checks for what one trace of a module cannot show: kept state, randomness and branches."""

from functools import partial

from torch import Tensor

from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.global_state import random_states
from tsengine.importers.imported_model import ImportedModel
from tsengine.importers.torch.tracing import Called, forecast_of, private_copy
from tsengine.importers.verify import (
    Expected,
    Original,
    check_branches,
    check_output,
    expected_outputs,
    perturbed,
    random_input,
    verify,
)

_SINGLE_SEQUENCES = 4
_CALLS_THAT_DRAW = 250  # with each of two sets of parameters


def verify_module(model: ImportedModel, called: Called, example: Tensor, probe: Tensor) -> None:
    """Raises UnsupportedModel unless the module is deterministic and matches the imported model,
    as it is and with other parameters."""
    for layers, clone in ((model, private_copy(called)), _perturbed(model, called)):
        run = partial(forecast_of, clone)
        _check_repeatable(layers, run, example, probe)
        verify(layers, run, example)
    check_branches(layers, run, probe)
    _check_single_sequences(layers, run, example)


def _check_repeatable(model: ImportedModel, run: Original, example: Tensor, probe: Tensor) -> None:
    """A draw may decide a branch that is seldom taken, so a module that draws runs many times."""
    split, states = model.inputs.split, random_states()  # a call may write to its inputs
    same = _identical(run(split(example)).clone(), run(split(example)))
    if same and random_states() != states:
        first = run(split(probe)).clone()
        same = all(_identical(first, run(split(probe))) for _ in range(_CALLS_THAT_DRAW))
    if not same:
        raise UnsupportedModel(
            "two calls on the same input differ, so it keeps a state or draws random numbers"
        )


def _perturbed(model: ImportedModel, called: Called) -> tuple[ImportedModel, Called]:
    clone = private_copy(called)
    parameters = dict(clone.module.named_parameters())
    moved = perturbed(model, parameters)
    for name, value in moved.items():
        parameters[name].data = value
    return model.reading_from(moved), clone


def _check_single_sequences(model: ImportedModel, run: Original, example: Tensor) -> None:
    """A batch of one often has a branch of its own, as around a batch norm."""
    x = random_input(model, example, _SINGLE_SEQUENCES, 0.0, 1.0)
    values, comparable, magnitude = expected_outputs(model, x)[0]  # one may be near zero
    for single, value, mask in zip(x.split(1), values.split(1), comparable.split(1), strict=True):
        try:
            output = run(model.inputs.split(single))
        except UnsupportedModel:  # it does not run at this size, so there is nothing to compare
            return
        check_output(model, Expected(value, mask, magnitude), output)


def _identical(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and a.allclose(b, rtol=0, atol=0, equal_nan=True)
