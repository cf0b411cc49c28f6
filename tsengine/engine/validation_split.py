"""Which examples each model trains on, and which it is validated on."""

from numbers import Integral, Real

import torch
from torch import Tensor

from tsengine.engine.training_data import TrainingData
from tsengine.errors import InputError


def split_examples(
    examples: TrainingData, models: int, model_of_group: Tensor | None, validation: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The train op's index tables: each group's first row, the cumulative counts of examples, and
    each model's range of training groups and of validation groups.

    Without `model_of_group`, every model gets every group.
    """
    first_rows, counts, groups = examples.first_rows, examples.counts, len(examples.counts)
    if model_of_group is None:
        ranges = counts.new_tensor([0, groups]).expand(models, 2)
    else:
        order = model_of_group.argsort(stable=True)
        owned = model_of_group.bincount(minlength=models)
        first_rows, counts, ends = first_rows[order], counts[order], owned.cumsum(0)
        ranges = torch.stack([ends - owned, ends], dim=1)

    if isinstance(validation, bool) or not isinstance(validation, Real):
        raise TypeError(f"validation must be a number, got {validation!r}")
    if validation == 0:
        counts_before = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
        return first_rows, counts_before, ranges, ranges.new_zeros(models, 2)
    held = _held_out(counts, examples.overlap, validation)
    trained = torch.where(held > 0, counts - held - examples.overlap, counts)
    first_rows = torch.cat([first_rows, first_rows + counts - held])
    counts_before = torch.cat([counts.new_zeros(1), trained, held]).cumsum(0)
    return first_rows, counts_before, ranges, ranges + groups


def _held_out(counts: Tensor, overlap: int, validation: float) -> Tensor:
    """The size of each group's holdout, or 0 if that would leave it nothing to train on."""
    if isinstance(validation, Integral) and 0 < validation < 2**62:
        held = torch.full_like(counts, int(validation))
    elif 0 <= validation < 1:
        held = (counts.double() * float(validation)).round().long()
    else:
        raise InputError(
            f"validation must be a number of examples or a fraction below 1, got {validation}"
        )
    held = held.masked_fill(held + overlap >= counts, 0)
    if not held.any():
        raise InputError(
            f"validation={validation} leaves nothing to train on, or nothing to validate on: "
            f"the longest series or set of rows has {int(counts.max())} example(s)"
        )
    return held
