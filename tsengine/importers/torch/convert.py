"""`from_torch`: traces a module, converts its graph to layers, and verifies the result."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from tsengine.engine import Network
from tsengine.errors import InputError, prefixed
from tsengine.importers.build_network import build_network
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.global_state import isolated
from tsengine.importers.imported_model import ImportedModel, from_trace
from tsengine.importers.layout import (
    Layout,
    candidate_layouts,
    from_engine,
    to_engine,
    traced_input,
)
from tsengine.importers.scalers import Scaler
from tsengine.importers.torch import trace_checks, tracing
from tsengine.importers.torch.graph import GraphInterpreter
from tsengine.importers.traced_states import CellState, FinalState, SpecialValue
from tsengine.importers.traced_value import BATCH, TracedValue
from tsengine.layers import Conv1d
from tsengine.layers.architecture import Role
from tsengine.layers.recurrent import Recurrent
from tsengine.ops import checks

#: An example may be a whole data set, so verification uses at most this many of its rows.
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
    """Converts a module, as it runs in evaluation mode, to a network with a copy of its weights.

    The network takes [batch, window, channels], whatever the module's layout. Raises
    `UnsupportedModel` if tsengine's layers cannot compute what the module does.

    Args:
        example: A batch as the module takes it.
        layout: The example's axes, of Batch, Time and Channel: "BTC", "BCT", "TBC", "BT" or "BC".
            By default the batch comes first, and a 2-D example is a window.
        scaler: The scaler of the module's inputs and targets: a fitted scikit-learn scaler,
            or a pair (center, scale). The network then works in the original units.
        target_scaler: The scaler of its targets, if they have their own.
        roles: For each channel "target", "future" or "past", where not all are targets.

    >>> from_torch(torch.nn.Linear(7, 1), torch.zeros(8, 7)).layers
    (Flatten(channels_first=False), Dense(units=1, activation=None, bias=True))
    """
    model = import_model(module, example, layout)
    return build_network(model, scaler, target_scaler, roles).to(example.device)


def import_model(module: nn.Module, example: Tensor, layout: Layout | None = None) -> ImportedModel:
    """What `module` computes in evaluation mode. Raises `UnsupportedModel` if no layers can."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got {type(module).__name__}")
    checks.check_tensor("example", example)
    checks.check_float("example", example)
    layouts = candidate_layouts(example, layout)
    if example.numel() == 0:
        raise InputError(f"example must not be empty, got shape {list(example.shape)}")

    with isolated(example.device):
        rows = to_engine(example.detach(), layouts[0])[:EXAMPLE_ROWS]
        example = from_engine(rows, layouts[0]).contiguous()
        probe = from_engine(rows[torch.arange(BATCH) % len(rows)], layouts[0]).contiguous()
        with prefixed(f"cannot import {type(module).__name__}", UnsupportedModel):
            dtype = tracing.call(tracing.private_copy(module), probe).dtype
            if dtype not in (torch.float32, torch.float64):
                raise UnsupportedModel(f"it returns {dtype}, but must return float32 or float64")
            with torch.enable_grad():
                program = tracing.export(module, probe.clone())
            model = _try_layouts(program, probe, layouts, dtype)
            trace_checks.verify_module(model, module, example)
            trace_checks.check_branches(module, program, probe, model.layout.index("B"))
            mode_dependent = model.mode_dependent or trace_checks.differs_in_training(module, probe)
    return replace(model, mode_dependent=mode_dependent)


def _try_layouts(
    program: ExportedProgram, probe: Tensor, layouts: tuple[Layout, ...], dtype: torch.dtype
) -> ImportedModel:
    """Imports in the first layout that fits, or raises the error that came latest in the graph."""
    failures = []
    for layout in layouts:
        interpreter = GraphInterpreter(program, traced_input(probe, layout), dtype)
        try:
            model = from_trace(_forecast(*interpreter.run()), layout, dtype, interpreter.stored)
        except InputError as error:
            failures.append((len(interpreter.values), error))
            continue
        # Only these layers tell time from channels. Others would fit a second layout by accident.
        temporal = any(isinstance(stage.layer, Conv1d | Recurrent) for stage in model.chain.stages)
        if temporal or not failures:
            return model
    raise max(failures, key=lambda failure: failure[0])[1]


def _forecast(output: object, *others: object) -> TracedValue:
    if not isinstance(output, TracedValue | SpecialValue):
        raise UnsupportedModel("its output does not depend on its input")
    if not all(isinstance(other, FinalState | CellState) for other in others):
        raise UnsupportedModel(
            f"it returns {1 + len(others)} outputs, but a network has one: "
            "wrap it in a module that returns the forecast alone"
        )
    return output if isinstance(output, TracedValue) else output.resolve()
