"""From a function of tensors to an `ImportedModel`, for torch and Keras alike."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tsengine.backends.torch_private import tree_leaves
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.graph.emit import Emitter
from tsengine.importers.graph.nodes import (
    Block,
    Ids,
    NodeGraph,
    node_numbers,
    parameters_of,
    positions,
    tensors_of,
)
from tsengine.importers.graph.provenance import added_channels, pieces_of, untied_parameters
from tsengine.importers.graph.simplify import simplify
from tsengine.importers.graph.time_steps import TimeSteps
from tsengine.importers.imported_model import ImportedModel, ImportedWeight
from tsengine.importers.layout import InputLayout, OutputLayout, from_engine, split_output
from tsengine.importers.trace.index import BATCH, decode, encode
from tsengine.importers.trace.tracer import Tracer
from tsengine.layers import Embedding, Graph
from tsengine.layers.recurrent import Recurrent

#: Runs the model on its inputs under `tracer.recording()`, after `tracer.store` for its tensors.
#: It returns the model's result.
Run = Callable[[Tracer, list[Tensor]], object]


def read_model(run: Run, candidates: Sequence[tuple[InputLayout, Tensor]]) -> ImportedModel:
    """`candidates` are the layouts that the input may have, likeliest first, each with a batch of
    `BATCH` as the engine would take it. Any would fit, but a kernel slides along time."""
    traces = (_Trace(run, *candidate) for candidate in candidates)
    trace = next(traces)
    if trace.time_steps.slides_along_time() is False:
        trace = next((other for other in traces if other.time_steps.slides_along_time()), trace)
    while True:
        model, untied = trace.emit()
        if not untied:
            return model
        if untied <= (shared := trace.graph.shared):
            raise UnsupportedModel(
                f"it uses {', '.join(sorted(untied))} in several ways that layers cannot keep tied"
            )
        trace = _Trace(run, trace.layout, trace.probe, shared | untied)


class _Trace:
    def __init__(
        self, run: Run, layout: InputLayout, probe: Tensor, shared: frozenset[str] = frozenset()
    ) -> None:
        self.layout, self.probe, self.graph = layout, probe, NodeGraph(shared)
        self._tracer, inputs = Tracer(self.graph), layout.split(probe)
        shapes = [(layout.window, layout.channels), (layout.future_steps, len(layout.known))]
        self._inputs = [self.graph.new(*shape, reads_input=True) for shape in shapes[: len(inputs)]]
        sequences = np.arange(1, BATCH + 1)[:, None, None]
        for x, node, axes in zip(
            inputs, self._inputs, (layout.layout, layout.future_layout), strict=False
        ):
            self._tracer.memory.write(x, from_engine(encode(node.ids, sequences), axes))
        result = run(self._tracer, inputs)
        forecast = self._forecast(result)
        self._dtype, index = forecast.dtype, self._tracer.memory.read(forecast)
        self._raise_blockers(decode(index)[0])
        ids, self._output_layout = split_output(index)
        self._output = simplify(self.graph, ids.reshape(1, -1)).reshape(ids.shape)
        self.time_steps = TimeSteps(self.graph, self._inputs[0], self._output)

    def _forecast(self, result: object) -> Tensor:
        """The first result, if any others are recurrent states."""
        first, *others = [leaf for leaf in tree_leaves(result) if leaf is not None] or [None]
        if not isinstance(first, Tensor):
            raise UnsupportedModel(
                f"it returns a {type(first).__name__}, not a tensor: pick the forecast with call="
            )
        if not all(map(self._is_state, others)):
            raise UnsupportedModel(
                f"it returns {1 + len(others)} outputs, but a network has one: "
                "pick the forecast with call=, as in call=lambda m, x: m(x)[0]"
            )
        if first.dtype not in (torch.float32, torch.float64):
            raise UnsupportedModel(f"it returns {first.dtype}, but must return float32 or float64")
        if first not in self._tracer.memory:
            self._raise_blockers(np.zeros(1, np.int64))
            raise UnsupportedModel("its output does not depend on its input")
        return first

    def _is_state(self, value: object) -> bool:
        if not (isinstance(value, Tensor) and value in self._tracer.memory):
            return False
        nodes = self.graph.nodes_in(decode(self._tracer.memory.read(value))[0])
        return all(isinstance(node.layer, Recurrent) for node in nodes)

    def _raise_blockers(self, output: Ids) -> None:
        reaching = [node.blocker for node in self.graph.ancestors(output) if node.blocker]
        reasons = list(dict.fromkeys([*reaching, *self._tracer.blockers]))
        if len(reasons) > 1:
            raise UnsupportedModel("\n- ".join([f"{len(reasons)} things block it:", *reasons]))
        if reasons:
            raise UnsupportedModel(reasons[0])

    def emit(self) -> tuple[ImportedModel, frozenset[str]]:
        """The model, and the parameters that it fails to keep tied."""
        graph, layout = self.graph, self.layout
        output, output_layout, flat = self._arrange_output()
        emitter = Emitter(graph, self._inputs, layout.known)
        layers = emitter.emit(output, flat)
        pairs = zip(layers, emitter.weights, strict=True)
        weights = [own if layer.tied_to is None else {} for layer, own in pairs]
        blocks = [block for own in weights for block in own.values()]
        sources = graph.nodes_in(*(block.ids for block in blocks))
        single = self._tracer.rounds_to_float32 or self._dtype == torch.float32
        derived = [node for node in sources if node.name is None]
        computed = parameters_of(node for node in derived if node.trainable)
        model = ImportedModel(
            Graph(layout.window, layout.channels, layers, (), layout.known, layout.future_steps),
            tuple({name: self._weight(block) for name, block in own.items()} for own in weights),
            dtype=self._dtype,
            precision=torch.float32 if single else torch.float64,
            inputs=layout,
            output=output_layout,
            class_channels=self._class_channels(),
            weight_norms={v: (g, tuple(axes)) for v, (g, axes) in graph.weight_norms.items()},
            computed=tuple(sorted(computed)),
            assumed=(tensors_of(derived) | graph.assumed) - computed,
            added_channels=added_channels(graph, self._inputs[0], output[-1]),
        )
        return model, untied_parameters(graph, blocks)

    def _arrange_output(self) -> tuple[Ids, OutputLayout, bool]:
        """As [steps, width] if it has the window's time steps, and otherwise flat."""
        ids, layout = self._output, self._output_layout
        if self.layout.window == 1 and ids.ndim < 2 and len(layout.shape) == 3:
            return ids.reshape(1, -1), layout, False
        if ids.ndim in (1, 2):
            steps = ids.reshape(len(ids), -1)
            options = [(steps, layout), (steps.T, replace(layout, time_last=True))]
            for arranged, arranged_layout in options:
                if self.time_steps.has_every_step(arranged):
                    return arranged, arranged_layout, False
        return ids.reshape(1, -1), layout, True

    def _weight(self, block: Block) -> ImportedWeight:
        return ImportedWeight(torch.from_numpy(block.values), pieces_of(self.graph, block))

    def _class_channels(self) -> tuple[int, ...]:
        nodes = self.graph.ancestors(self._output)
        read = [node.operands[0] for node in nodes if isinstance(node.layer, Embedding)]
        read += [x for node in self.graph.ancestors(*read) for x in node.operands]
        channels = set[int]()
        for node, numbers in zip(
            self._inputs, (range(self.layout.channels), self.layout.known), strict=False
        ):
            for ids in read:
                columns = positions(ids[node_numbers(ids) == node.number]) % node.width
                channels.update(numbers[column] for column in np.unique(columns))
        return tuple(sorted(channels))
