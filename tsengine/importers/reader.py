"""From a torch module to a `Reading` that has been checked against it."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from tsengine.importers import agreement, tracing
from tsengine.importers.flow import BATCH, FinalState, Flow
from tsengine.importers.folding import fold_forward
from tsengine.importers.graph import Walk
from tsengine.importers.layout import Layout, candidates, from_engine, settle, to_engine
from tsengine.importers.reading import Reading, Stored, list_blocks
from tsengine.importers.refusal import UnsupportedModel
from tsengine.layers import Chain, Conv1d
from tsengine.layers.base import Shape
from tsengine.layers.recurrent import Recurrent
from tsengine.ops import checks

#: An example may be a whole data set, and a check learns nothing from more rows than this.
_EXAMPLE_ROWS = 256


def read(module: nn.Module, example: Tensor, layout: Layout | None = None) -> Reading:
    """What `module` computes in evaluation mode. Raises `UnsupportedModel` if no layers can."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got {type(module).__name__}")
    checks.check_tensor("example", example)
    checks.check_float("example", example)
    layouts = candidates(example, layout)
    if example.numel() == 0:
        raise ValueError(f"example must not be empty, got shape {list(example.shape)}")

    with tracing.isolated(example.device):
        rows = to_engine(example.detach(), layouts[0])[:_EXAMPLE_ROWS]
        example = from_engine(rows, layouts[0]).contiguous()
        probe = from_engine(rows[torch.arange(BATCH) % len(rows)], layouts[0]).contiguous()
        try:
            dtype = tracing.call(tracing.private_copy(module), probe).dtype
            if dtype not in (torch.float32, torch.float64):
                raise UnsupportedModel(f"it returns {dtype}, and a network float32 or float64")
            reading = _read_in_any(tracing.export(module, probe), probe, layouts, dtype)
            agreement.require(reading, module, example)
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
        walk = Walk(program, _window(probe, layout), dtype)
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


def _window(probe: Tensor, layout: Layout) -> Flow:
    x = to_engine(probe, layout)
    index = torch.arange(x.numel(), device=x.device).view(x.shape)
    return Flow(Shape(x.shape[1], x.shape[2]), (), from_engine(index, layout))


def _finish(walk: Walk, layout: Layout) -> Reading:
    result, *others = walk.results()
    if not isinstance(result, Flow | FinalState):
        raise UnsupportedModel("its result does not depend on its input")
    if not all(isinstance(other, FinalState) for other in others):
        raise UnsupportedModel(
            f"it returns {1 + len(others)} results, and a network gives one: "
            "wrap it in a module that returns the forecast alone"
        )
    y, output = settle(result if isinstance(result, Flow) else result.flow())
    layers = fold_forward(y.layers)
    chain = Chain(y.window.steps, y.window.width, [filled.layer for filled in layers], y.targets)
    blocks = list_blocks(chain, layers, walk.stored)
    sources = {block.source.name for block in blocks if isinstance(block.source, Stored)}
    return Reading(
        chain,
        blocks,
        walk.dtype,
        layout,
        output,
        assumed=frozenset(walk.stored.keys() - sources),
        mode_dependent=y.mode_dependent,
        detached=y.detached,
        returns_state=bool(others),
    )
