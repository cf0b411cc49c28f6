"""Bad cells. A parser returns them beside its values, and its caller raises or reports them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tsengine.data.arrays import Bools, Indices
from tsengine.errors import InputError


class Fault(NamedTuple):
    """The cells that are bad in one way."""

    mask: Bools
    describe: Callable[[int], str]  # a cell's index to the text after "row 3", such as "has no id"


def faults_where(mask: ArrayLike, describe: Callable[[int], str]) -> list[Fault]:
    mask = np.asarray(mask, bool)
    return [Fault(mask, describe)] if mask.any() else []


def take_faults(faults: list[Fault], codes: Indices) -> list[Fault]:
    """The faults of `cells[codes]`, from those of `cells`. The code -1 has none."""

    def take(fault: Fault) -> list[Fault]:
        mask = np.append(fault.mask, False)[codes]
        return faults_where(mask, lambda row: fault.describe(int(codes[row])))

    return [taken for fault in faults for taken in take(fault)]


def fault_free(faults: list[Fault], size: int) -> Bools:
    return np.asarray(~np.any([np.zeros(size, bool), *(fault.mask for fault in faults)], axis=0))


def raise_first(faults: list[Fault], name: Callable[[int], str]) -> None:
    """`name` gives the subject of the message, such as "row 3"."""
    for mask, describe in faults:
        index = int(mask.argmax())
        raise InputError(f"{name(index)} {describe(index)}")
