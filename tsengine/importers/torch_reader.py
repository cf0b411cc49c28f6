"""From a torch module to a `Reading` that has been checked against it."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from tsengine.errors import InputError
from tsengine.importers import agreement, branches, tracing
from tsengine.importers.flow import BATCH, Flow
from tsengine.importers.graph import Walk
from tsengine.importers.indirect import CellState, FinalState, Indirect
from tsengine.importers.layout import Layout, candidates, from_engine, to_engine, window_flow
from tsengine.importers.reading import Reading, conclude
from tsengine.importers.refusal import UnsupportedModel
from tsengine.layers import Conv1d
from tsengine.layers.recurrent import Recurrent
from tsengine.ops import checks

#: An example may be a whole data set, and a check learns nothing from more rows than this.
EXAMPLE_ROWS = 256


def read(module: nn.Module, example: Tensor, layout: Layout | None = None) -> Reading:
    """What `module` computes in evaluation mode. Raises `UnsupportedModel` if no layers can."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got {type(module).__name__}")
    checks.check_tensor("example", example)
    checks.check_float("example", example)
    layouts = candidates(example, layout)
    if example.numel() == 0:
        raise InputError(f"example must not be empty, got shape {list(example.shape)}")

    with tracing.isolated(example.device):
        rows = to_engine(example.detach(), layouts[0])[:EXAMPLE_ROWS]
        example = from_engine(rows, layouts[0]).contiguous()
        probe = from_engine(rows[torch.arange(BATCH) % len(rows)], layouts[0]).contiguous()
        try:
            dtype = tracing.call(tracing.private_copy(module), probe).dtype
            if dtype not in (torch.float32, torch.float64):
                raise UnsupportedModel(f"it returns {dtype}, and a network float32 or float64")
            with torch.enable_grad():
                program = tracing.export(module, probe.clone())
            reading = _read_in_any(program, probe, layouts, dtype)
            agreement.require(reading, module, example)
            branches.require_none(module, program, probe, reading.layout.index("B"))
            mode_dependent = reading.mode_dependent or agreement.training_differs(module, probe)
        except UnsupportedModel as error:
            raise UnsupportedModel(f"cannot import {type(module).__name__}: {error}") from error
    return replace(reading, mode_dependent=mode_dependent)


def _read_in_any(
    program: ExportedProgram, probe: Tensor, layouts: tuple[Layout, ...], dtype: torch.dtype
) -> Reading:
    """The reading in the first layout that fits, or the refusal that came latest in the graph."""
    refusals = []
    for layout in layouts:
        walk = Walk(program, window_flow(probe, layout), dtype)
        try:
            reading = _finish(walk, layout)
        except UnsupportedModel as error:
            refusals.append((len(walk.values), error))
            continue
        # Only these layers know time from channels. Others fit either way round, by accident.
        tells = any(isinstance(stage.layer, Conv1d | Recurrent) for stage in reading.chain.stages)
        if tells or not refusals:
            return reading
    raise max(refusals, key=lambda refusal: refusal[0])[1]


def _finish(walk: Walk, layout: Layout) -> Reading:
    result, *others = walk.results()
    if not isinstance(result, Flow | Indirect):
        raise UnsupportedModel("its result does not depend on its input")
    if not all(isinstance(other, FinalState | CellState) for other in others):
        raise UnsupportedModel(
            f"it returns {1 + len(others)} results, and a network gives one: "
            "wrap it in a module that returns the forecast alone"
        )
    y = result if isinstance(result, Flow) else result.flow()
    return conclude(y, layout, walk.dtype, walk.stored)
