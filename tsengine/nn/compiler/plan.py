"""How a graph of torch's ops runs on inputs of one size: which regions are fused, and why."""

import math
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.fx import GraphModule, Node

from tsengine.backends import forced
from tsengine.errors import InputError
from tsengine.importers.global_state import torch_ops
from tsengine.nn.compiler import choice
from tsengine.nn.compiler.fx_graphs import Builder, Function, name_of
from tsengine.nn.compiler.lowering import lower
from tsengine.nn.compiler.masks import Masks, runs_of_masks
from tsengine.nn.compiler.outcome import Note, Outcome
from tsengine.nn.compiler.partition import phases, results_of
from tsengine.nn.compiler.recording import Recording, private_copy
from tsengine.nn.compiler.region import Region
from tsengine.nn.compiler.survey import Survey
from tsengine.nn.compiler.value import Value
from tsengine.nn.eligibility import FLOATS

_NAMES_SHOWN = 6


class Plan(NamedTuple):
    run: Function
    outcome: Outcome


def make_plan(module: GraphModule, inputs: Sequence[Any], is_weight: Sequence[bool]) -> Plan:
    """Nothing that it runs leaves a trace: not on the inputs, nor on a random generator."""
    with _sandbox(inputs):
        try:
            recording = Recording(module.graph, inputs)
        except Exception as error:  # if it is the model's own, the real call raises it again
            return Plan(module.forward, Outcome.in_torch(f"a trial run raised {error!r}"))
        try:
            return _plan(module, recording, inputs, is_weight)
        except Exception as error:
            if forced():
                raise
            warnings.warn(
                f"tsengine leaves a graph to torch, as fusing it raised {error!r}",
                RuntimeWarning,
                stacklevel=1,
            )
            return Plan(module.forward, Outcome.in_torch(f"fusing them raised {error!r}"))


def _plan(
    module: GraphModule, recording: Recording, inputs: Sequence[Any], is_weight: Sequence[bool]
) -> Plan:
    data = [x for x, shared in zip(recording.inputs, is_weight, strict=True) if not shared]
    if (survey := _best_survey(recording, data)) is None:
        return Plan(module.forward, Outcome.in_torch("no input is a batch of floats"))
    groups, notes = phases(recording, survey.fusable), list[Note]()
    regions = _chosen(survey, groups, inputs, notes)
    run = _assemble(recording, groups, regions).forward if regions else module.forward
    if _needs_a_race(recording, regions, notes):
        whole = choice.race(run, module.forward, lambda: list(map(private_copy, inputs)))
        if not whole.fuses:
            notes = [note.unfused(f"with the ops around it, {whole.reason}") for note in notes]
            run, regions = module.forward, {}
    fused = {node for phase in regions for node in groups[phase]}
    for node in recording.nodes:
        if node in recording.kernel_calls and node not in fused:
            notes.append(Note(name_of(node), True, "its own kernel is faster at this size"))
        elif node in survey.reasons and not recording.is_view(node) and _is_op(node):
            notes.append(Note(name_of(node), False, survey.reasons[node]))
    return Plan(run, Outcome(notes))


def _needs_a_race(recording: Recording, regions: dict[int, Region], notes: list[Note]) -> bool:
    """A region is timed alone, in the cache, and its gain may be lost among the other ops."""
    was_timed = any(note.fused and math.isfinite(note.saved) for note in notes)
    outputs = {x for region in regions.values() for x in region.outputs}
    is_all = len(regions) == 1 and outputs >= set(recording.graph.output_node().all_input_nodes)
    return was_timed and (recording.has_written_out or not is_all)


@contextmanager
def _sandbox(inputs: Sequence[Any]) -> Iterator[None]:
    """The hooks keep an enclosing checkpoint from counting the tensors that are saved here."""
    devices = list({x.device for x in inputs if isinstance(x, Tensor) and x.is_cuda})
    gradients = torch.is_grad_enabled()
    with (
        torch.random.fork_rng(devices),
        torch.inference_mode(False),
        torch.set_grad_enabled(gradients),
        saved_tensors_hooks(Tensor.detach, Tensor.detach),
    ):
        yield


def _best_survey(recording: Recording, data: list[Node]) -> Survey | None:
    """The batch is the first or the second axis of an input. Whichever fuses more is taken."""
    values = [recording.values[x] for x in data if x in recording.values]
    sizes = [x.shape[axis] for axis in (0, 1) for x in values if len(x.shape) > max(axis, 1)]
    if (like := _commonest_type(recording)) is None:
        return None
    surveys = []
    for batch in [size for size in dict.fromkeys(sizes) if size][:3]:
        with torch_ops():
            surveys.append(survey := Survey(recording, batch, set(data), like))
        if not survey.misses_batch:
            break
    return max(surveys, key=lambda one: one.merit, default=None)


def _commonest_type(recording: Recording) -> Value | None:
    values = [x for x in recording.values.values() if x.dtype in FLOATS]
    values = [x for x in values if x.device.type in ("cpu", "cuda")]
    counts = Counter((x.dtype, x.device) for x in values)
    return max(values, key=lambda x: counts[x.dtype, x.device], default=None)


def _chosen(
    survey: Survey, groups: list[list[Node]], inputs: Sequence[Any], notes: list[Note]
) -> dict[int, Region]:
    """The regions that are to be fused, by phase."""
    recording, regions = survey.recording, {}
    for phase in range(1, len(groups), 2):
        if outputs := results_of(recording, groups[phase]):
            try:
                with torch_ops():
                    lowered = lower(survey, groups[phase], outputs)
                regions[phase] = Region(recording, groups[phase], lowered)
            except InputError as error:
                notes.append(Note(_summary(recording, groups[phase]), False, str(error)))

    samples: dict[Node, Tensor] = {}
    for phase, region in list(regions.items()):
        like = recording.values[region.outputs[0]]
        verdict = choice.by_rule(region, survey.batch, like.dtype, like.device.type == "cpu")
        if verdict is None:
            if not samples:
                samples = recording.values_at(
                    {x for r in regions.values() for x in r.inputs}, inputs
                )
            leaves = [
                samples[x].requires_grad_(recording.values[x].requires_grad) for x in region.inputs
            ]
            verdict = choice.by_timing(region, leaves)
        ops = _summary(recording, groups[phase])
        notes.append(Note(ops, verdict.fuses, verdict.reason, region.graph, verdict.saved))
        if not verdict.fuses:
            del regions[phase]
    return regions


def _assemble(
    recording: Recording, groups: list[list[Node]], regions: dict[int, Region]
) -> GraphModule:
    builder = Builder(recording.inputs)
    for phase, nodes in enumerate(groups):
        if region := regions.get(phase):
            builder.add_call(region, region.inputs, region.outputs)
            continue
        runs = runs_of_masks(nodes, recording.random)
        for node in nodes:
            if node in runs:
                builder.add_call(Masks(runs[node]), [], runs[node])
            elif node not in recording.constants:  # one is made where it is needed
                builder.copy(node)
    return builder.finish(recording.graph.output_node().args[0])


def _is_op(node: Node) -> bool:
    return name_of(node) != "getitem"


def _summary(recording: Recording, nodes: Sequence[Node]) -> str:
    counts = Counter(name_of(x) for x in nodes if not recording.is_view(x) and _is_op(x))
    names = [name if count == 1 else f"{count} x {name}" for name, count in counts.items()]
    more = f" and {len(names) - _NAMES_SHOWN} more" * (len(names) > _NAMES_SHOWN)
    return ", ".join(names[:_NAMES_SHOWN]) + more or "indexing"
