"""Expands a user's seed to one seed for each series or model."""

from numbers import Integral
from typing import SupportsInt

import torch
from torch import Tensor

from tsengine.ops import devices
from tsengine.ops.checks import Indices, as_indices


def seeds_for(seed: int | Indices, count: int, like: Tensor, *, by_row: bool = True) -> Tensor:
    """Row i gets `hash(seed) + i`, or without `by_row` the seed itself. Sequences pass through."""
    if isinstance(seed, Integral) and not by_row:
        return torch.full((count,), _signed(seed), device=like.device)
    if isinstance(seed, Integral):
        seeds = torch.full((), _signed(seed), device=like.device)
    elif isinstance(seed, (list, tuple)) and all(isinstance(one, Integral) for one in seed):
        seeds = devices.as_tensor([_signed(one) for one in seed], torch.int64)
    elif seed is None:
        raise TypeError("seed must be an integer, or one for each row; got None")
    else:
        seeds = devices.as_tensor(seed)
    seeds = devices.to_device("seed", seeds, like)
    if seeds.dim() == 0:
        rows = torch.arange(count, device=like.device)
        seeds = seeds * 0x2545F4914F6CDD1D + rows if by_row else seeds.expand(count)
    return as_indices(seeds, like)


def _signed(seed: SupportsInt) -> int:
    """Its low 64 bits, so that an unsigned hash of an id will do."""
    return (int(seed) + 2**63) % 2**64 - 2**63
