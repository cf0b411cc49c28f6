"""Counts the instructions in the loops of a kernel's machine code."""

import re
from collections import Counter
from typing import NamedTuple

from benchmarks.gpu_static.compiler import Compiled


class Loop(NamedTuple):
    places: range
    own: Counter[str]  # its instructions, without those of the loops within it

    def lies_in(self, other: "Loop") -> bool:
        mine, theirs = self.places, other.places
        return mine != theirs and theirs.start <= mine.start and mine.stop <= theirs.stop


def loops_in(code: str) -> list[Loop]:
    """Each ends with a branch back to its start."""
    labels, names, ends = {}, [], {}
    for line in code.splitlines():
        if label := re.match(r"(\.L_x_\d+):", line):
            labels[label[1]] = len(names)
        elif instruction := re.search(r"\*/\s+(?:@!?U?P\w\s+)?([A-Z0-9]+)(?:.*(\.L_x_\d+))?", line):
            names.append(instruction[1])
            if instruction[1] == "BRA" and instruction[2] in labels:
                ends[labels[instruction[2]]] = len(names)
    loops = [Loop(range(start, end), Counter()) for start, end in ends.items()]
    for loop in loops:
        inner = {place for other in loops if other.lies_in(loop) for place in other.places}
        loop.own.update(names[place] for place in loop.places if place not in inner)
    return loops


def busiest(loops: list[Loop]) -> Loop:
    """The one with the most multiply-adds of its own; of equals, the last."""
    return max(loops, key=lambda loop: (loop.own["FFMA"] + loop.own["DFMA"], loop.places.start))


def instructions_per_step(compiled: Compiled) -> float | None:
    """For one sequence, summed over threads: of a forecast if the rollout's pass is unrolled, and
    else of the step of its one recurrent layer. Each has its share of the loop around it."""
    if compiled.name != "rollout":
        return None
    plan, graph = compiled.plan, compiled.plan.graph
    if graph.tiling.unrolled and not plan.warm_up:
        steps, outer_steps = plan.unroll, plan.window.forecasts.steps
    elif sum(bool(layer.state) for layer in graph.layers) == 1:
        steps, outer_steps = 1, graph.x.steps
    else:
        return None
    loops = loops_in(compiled.machine_code())
    innermost = [loop for loop in loops if not any(other.lies_in(loop) for other in loops)]
    inner = busiest(innermost)
    outer = min(filter(inner.lies_in, loops), key=lambda loop: len(loop.places))
    threads_per_lane: float = 32 * graph.tiling.warps / graph.tiling.lanes
    return threads_per_lane * float(inner.own.total() / steps + outer.own.total() / outer_steps)
