"""Finds when a series is always zero: at closed hours and weekdays, or with a flag at one value."""

import numpy as np

from tsengine.data.arrays import Bools, Floats, Ints
from tsengine.forecast.decomposition.cycles import Slots

_CYCLES_READ = 8
_CYCLES_NEWLY_CLOSED = 4
_MIN_EVIDENCE = 5.0  # the logarithm of a likelihood ratio
_MIN_ODDS = 20.0


def closed_steps(values: Floats, observed: Bools, phases: Ints, period: int) -> Bools:
    """[R, L + h]: the zeros, and the steps ahead, in the `phases` of `period` that are closed.

    A row with no other zeros needs fewer cycles to show that a phase has closed.
    """
    width, zero = values.shape[1], values == 0

    def latest(cycles: int) -> tuple[Floats, Floats]:
        read = min(width, cycles * period)
        slots = Slots(phases[:, width - read :], read, period)
        return slots.sum(observed[:, -read:]), slots.sum((zero & observed)[:, -read:])

    counts, zeros = latest(_CYCLES_NEWLY_CLOSED)
    newly = _closed_phases(counts, zeros)
    newly &= ((zeros == 0) | newly).all(axis=1, keepdims=True)
    steps = Slots(phases, width, period).spread(_closed_phases(*latest(_CYCLES_READ)) | newly)
    steps[:, :width] &= zero
    return steps


def _closed_phases(counts: Floats, zeros: Floats) -> Bools:
    """Those that were always zero, which chance must not explain: neither for the row as a whole,
    nor for the phase, given how often the other phases are zero."""
    always = (counts == zeros) & (counts >= 2)
    total, every, inside = (x.sum(axis=1) for x in (counts, zeros, zeros * always))
    found, seen = always.sum(axis=1), (counts > 0).sum(axis=1)
    evidence = _cost(every, total) - _cost(every - inside, total - inside) - _cost(found, seen)
    by_chance = ((every - inside + 1) / (total - inside + 2))[:, None] ** counts
    prior_odds = (found / (seen - found).clip(min=1))[:, None]
    unlikely = (evidence > _MIN_EVIDENCE)[:, None] & (prior_odds > _MIN_ODDS * by_chance)
    return np.asarray(always & unlikely)


def closing_flags(values: Floats, observed: Bools, inputs: Floats) -> list[tuple[int, float]]:
    """The inputs [R, L, K] of two values at one of which most rows close, each with that value."""
    zero, found = values == 0, []
    for number, column in enumerate(np.moveaxis(inputs, 2, 0) if zero.any() else ()):
        ends = column[observed].min(), column[observed].max()
        for value in ends if np.isin(column[observed], ends).all() else ():
            at, others = observed & (column == value), observed & (column != value)
            exempt = stays_open(values, at)
            if 2 * exempt.sum() >= at.any(axis=1).sum():
                continue
            at[exempt] = False
            chance = ((zero & others).sum(axis=1) + 1) / (others.sum(axis=1) + 2)
            evidence = -(np.log(chance) * at.sum(axis=1))[(others & ~zero).any(axis=1)].sum()
            if evidence > _MIN_EVIDENCE and (at & ~zero).sum() <= 0.002 * evidence:
                found.append((number, float(value)))
    return found


def stays_open(values: Floats, flagged: Bools) -> Bools:
    """[R]: the rows that sell at most of their `flagged` steps, as a web shop among shops does."""
    return np.asarray(2 * (flagged & (values != 0)).sum(axis=1) > flagged.sum(axis=1))


def _cost(events: Floats, trials: Floats) -> Floats:
    """The negative log likelihood of so many events, at the rate that fits best."""
    counts = np.stack([events, trials - events])
    return np.asarray(-(counts * np.log(counts.clip(min=1) / trials.clip(min=1))).sum(axis=0))
