"""`from_torch`: traces a module, converts what it does to layers, and verifies the result."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from tsengine.engine import Network
from tsengine.engine.origin import torch_tensors
from tsengine.errors import InputError, prefixed
from tsengine.importers.build_network import build_network
from tsengine.importers.errors import Call, UnsupportedModel, check_call
from tsengine.importers.global_state import isolated
from tsengine.importers.imported_model import ImportedModel
from tsengine.importers.layout import InputLayout, Layout, candidate_layouts, to_engine
from tsengine.importers.reader import read_model
from tsengine.importers.scalers import Scaler
from tsengine.importers.torch import trace_checks, tracing
from tsengine.importers.trace.index import BATCH
from tsengine.layers.architecture import Role
from tsengine.ops import checks

Example = Tensor | tuple[Tensor, Tensor]

#: An example may be a whole data set, so verification uses at most this many of its rows.
EXAMPLE_ROWS = 256


def from_torch(
    module: nn.Module,
    example: Example,
    *,
    call: Call | None = None,
    layout: Layout | None = None,
    scaler: Scaler | None = None,
    target_scaler: Scaler | None = None,
    roles: Sequence[Role] | None = None,
) -> Network:
    """Converts a module, as it runs in evaluation mode, to a network with a copy of its weights.

    The network takes [batch, window, channels], whatever the module's layout, and its `copy_to`
    writes the weights back. Raises `UnsupportedModel` if tsengine's layers cannot compute what the
    module does.

    Args:
        example: A batch of windows as the module takes it. Or a pair `(x, future)`, where `future`
            holds the channels with the role "future" for the steps after the window.
        call: `call(module, x)`, or `call(module, x, future)`, builds the module's arguments and
            picks the forecast from its result.
        layout: The example's axes, of Batch, Time and Channel: "BTC", "BCT", "TBC", "BT" or "BC".
            By default the batch comes first, and a 2-D example is a window.
        scaler: The scaler of the module's inputs and targets: a fitted scikit-learn scaler,
            or a pair (center, scale). The network then works in the original units.
        target_scaler: The scaler of its targets, if they have their own.
        roles: For each channel "target", "future" or "past", where not all are targets.

    >>> from_torch(torch.nn.Linear(7, 1), torch.zeros(8, 7)).layers
    (Flatten(channels_first=False), Dense(units=1, activation=None, bias=True))
    """
    model = import_model(module, example, layout, call, roles)
    tensors, parameters = torch_tensors(module), dict(module.named_parameters())
    network = build_network(model, "torch", tensors, parameters, scaler, target_scaler, roles)
    return network.to(_inputs(example)[0].device)


def import_model(
    module: nn.Module,
    example: Example,
    layout: Layout | None = None,
    call: Call | None = None,
    roles: Sequence[Role] | None = None,
) -> ImportedModel:
    """What `module` computes in evaluation mode. Raises `UnsupportedModel` if no layers can."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got {type(module).__name__}")
    check_call(call)
    inputs, called = _inputs(example), tracing.Called(module, call)
    layouts = candidate_layouts(inputs[0], layout)
    counted = [one for one in layouts if to_engine(inputs[0], one).shape[2] == len(roles or ())]
    candidates = [InputLayout.of(inputs, one, roles) for one in counted or layouts]

    with isolated(inputs[0].device):
        examples = {one: one.join([x.detach() for x in inputs], EXAMPLE_ROWS) for one in candidates}
        probes = {one: x[torch.arange(BATCH) % len(x)] for one, x in examples.items()}
        with prefixed(f"cannot import {type(module).__name__}", UnsupportedModel):
            # What the module caches outside itself must not be a trace's inference tensor.
            first = candidates[0]
            tracing.results_of(tracing.private_copy(called), first.split(probes[first]))
            model = read_model(partial(tracing.trace, called), list(probes.items()))
            probe = probes[model.inputs]
            trace_checks.verify_module(model, called, examples[model.inputs], probe)
    return model


def _inputs(example: Example) -> list[Tensor]:
    inputs = list(example) if isinstance(example, tuple) and len(example) == 2 else [example]
    for x in inputs:
        checks.check_tensor("example", x)
        checks.check_float("example", x)
        if x.numel() == 0:
            raise InputError(f"example must not be empty, got shape {list(x.shape)}")
    return inputs
