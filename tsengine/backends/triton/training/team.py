"""The programs that train a model together: one, or the whole grid of a cooperative launch."""

from typing import NamedTuple

import torch
import triton.language as tl

from tsengine.backends.triton.language import Constant, constant, device

_AT_ONCE = tl.constexpr(128)


class TeamArgs(NamedTuple):
    arrivals: tl.tensor  # at all meetings so far
    exchange: tl.tensor  # [members, 2], float64

    @classmethod
    def on(cls, where: torch.device, members: int) -> "TeamArgs":
        arrivals = torch.zeros(1, dtype=torch.int64, device=where)
        return cls(arrivals, arrivals.new_empty(members, 2, dtype=torch.float64))


@constant
class Team(Constant):
    whole_grid: bool

    @device
    def member(self) -> tl.tensor:
        return tl.program_id(0) if self.whole_grid else tl.full((), 0, tl.int32)

    @device
    def size(self) -> tl.tensor:
        return tl.num_programs(0) if self.whole_grid else tl.full((), 1, tl.int32)

    @device
    def meet(self, args: TeamArgs) -> None:
        """A barrier, after which each member sees what the others stored before it."""
        tl.debug_barrier()
        if self.whole_grid:
            ticket = tl.atomic_add(args.arrivals, 1, sem="acq_rel")
            arrived, everyone = ticket + 1, (ticket // self.size() + 1) * self.size()
            while arrived < everyone:
                arrived = tl.atomic_add(args.arrivals, 0, sem="acquire")
            tl.debug_barrier()

    @device
    def sum(self, args: TeamArgs, a: tl.tensor, b: tl.tensor) -> tl.tuple:
        """Two sums over the members, which all get the same bits."""
        if self.whole_grid:
            tl.store(args.exchange + 2 * self.member(), a)
            tl.store(args.exchange + 2 * self.member() + 1, b)
            self.meet(args)
            a, b = tl.full((), 0, tl.float64), tl.full((), 0, tl.float64)
            for first in range(0, self.size(), _AT_ONCE):
                members = first + tl.arange(0, _AT_ONCE)
                pointers, inside = args.exchange + 2 * members, members < self.size()
                a += tl.sum(tl.load(pointers, inside, 0.0), 0)
                b += tl.sum(tl.load(pointers + 1, inside, 0.0), 0)
            self.meet(args)
        return a, b
