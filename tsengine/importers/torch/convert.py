"""From a torch module to a `ImportedModel` that has been checked against it."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from tsengine.engine import Network
from tsengine.errors import InputError
from tsengine.importers import verify
from tsengine.importers.build_network import build_network
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.imported_model import ImportedModel, conclude
from tsengine.importers.layout import Layout, candidate_layouts, from_engine, to_engine, window_flow
from tsengine.importers.scalers import Scaler
from tsengine.importers.special_values import CellState, FinalState, SpecialValue
from tsengine.importers.torch import branches, tracing
from tsengine.importers.torch.graph import GraphInterpreter
from tsengine.importers.traced_value import BATCH, TracedValue
from tsengine.layers import Conv1d
from tsengine.layers.architecture import Role
from tsengine.layers.recurrent import Recurrent
from tsengine.ops import checks

#: An example may be a whole data set, and a check learns nothing from more rows than this.
EXAMPLE_ROWS = 256


def from_torch(
    module: nn.Module,
    example: Tensor,
    *,
    layout: Layout | None = None,
    scaler: Scaler | None = None,
    target_scaler: Scaler | None = None,
    roles: Sequence[Role] | None = None,
) -> Network:
    """A network with a copy of the module's weights, which computes what it does in evaluation
    mode. The network takes [batch, window, channels], whatever the module takes.

    Args:
        example: A batch as the module takes it.
        layout: The example's axes, of Batch, Time and Channel: "BTC", "BCT", "TBC", "BT" or "BC".
            By default the batch comes first, and a 2-D example is a window.
        scaler: What the module's inputs and targets were scaled with: a fitted scikit-learn scaler,
            or a pair (center, scale). The network then works in the original units.
        target_scaler: What its targets were scaled with, if not with their columns of `scaler`.
        roles: For each channel "target", "future" or "past", where not all are targets.

    Raises:
        UnsupportedModel: The engine's layers cannot compute what the module does.
    """
    reading = import_model(module, example, layout)
    return build_network(reading, scaler, target_scaler, roles).to(example.device)


def import_model(module: nn.Module, example: Tensor, layout: Layout | None = None) -> ImportedModel:
    """What `module` computes in evaluation mode. Raises `UnsupportedModel` if no layers can."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got {type(module).__name__}")
    checks.check_tensor("example", example)
    checks.check_float("example", example)
    layouts = candidate_layouts(example, layout)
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
            verify.require(reading, module, example)
            branches.require_none(module, program, probe, reading.layout.index("B"))
            mode_dependent = reading.mode_dependent or verify.training_differs(module, probe)
        except UnsupportedModel as error:
            raise UnsupportedModel(f"cannot import {type(module).__name__}: {error}") from error
    return replace(reading, mode_dependent=mode_dependent)


def _read_in_any(
    program: ExportedProgram, probe: Tensor, layouts: tuple[Layout, ...], dtype: torch.dtype
) -> ImportedModel:
    """The reading in the first layout that fits, or the refusal that came latest in the graph."""
    refusals = []
    for layout in layouts:
        walk = GraphInterpreter(program, window_flow(probe, layout), dtype)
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


def _finish(walk: GraphInterpreter, layout: Layout) -> ImportedModel:
    result, *others = walk.results()
    if not isinstance(result, TracedValue | SpecialValue):
        raise UnsupportedModel("its result does not depend on its input")
    if not all(isinstance(other, FinalState | CellState) for other in others):
        raise UnsupportedModel(
            f"it returns {1 + len(others)} results, and a network gives one: "
            "wrap it in a module that returns the forecast alone"
        )
    y = result if isinstance(result, TracedValue) else result.flow()
    return conclude(y, layout, walk.dtype, walk.stored)
