"""A graph beyond the kernels' limits, layer by layer: the kernels run each convolution or
recurrent layer that fits them, and torch the rest."""

from functools import lru_cache

import torch
from torch import Tensor

from tsengine.backends.autograd import differentiable
from tsengine.backends.base import Backend, Batch, Pair
from tsengine.backends.cuda_modes import without_tf32
from tsengine.backends.passes import Passes
from tsengine.backends.reference import ReferenceBackend
from tsengine.backends.reference.forward import run_stage, run_stages, stage_weights
from tsengine.backends.triton.limits import MAX_WIDTH, fullest_program, why_not_one_launch
from tsengine.layers import Conv1d, Graph, Layer
from tsengine.layers.base import Shape


class LayerwiseBackend(ReferenceBackend):
    forward_stateful = without_tf32()(ReferenceBackend.forward_stateful)
    backward_stateful = without_tf32()(ReferenceBackend.backward_stateful)

    def __init__(self, kernels: Backend, passes: Passes) -> None:
        self._forward, self._passes = differentiable(kernels), passes

    def run(self, batch: Batch, state: Tensor) -> Pair:
        graph, index = fullest_program(batch.graph, self._passes).graph, batch.model_index

        def run(
            position: int, inputs: list[Tensor], own: Tensor | None
        ) -> tuple[Tensor, Tensor | None]:
            stage = graph.stages[position]
            weights = stage_weights(stage, batch.weights)
            single = _on_its_own(stage.layer, stage.inputs, self._passes)
            if single is None:
                rows = {name: w if index is None else w[index] for name, w in weights.items()}
                return run_stage(stage, rows, inputs, own)
            row = torch.cat([w.flatten(1) for w in weights.values()], dim=1)
            x, *given = inputs
            initial = torch.cat(given, dim=2)[:, 0] if given else own
            return self._forward(single, x, row, index, initial)

        return run_stages(graph, batch.x, state, run)


@lru_cache(maxsize=256)
def _on_its_own(layer: Layer, inputs: tuple[Shape, ...], passes: Passes) -> Graph | None:
    """The layer as a graph of its own, if the kernels should run it."""
    if not (layer.state_size or isinstance(layer, Conv1d)) or inputs[0].width > MAX_WIDTH:
        return None
    graph = Graph(inputs[0].steps, inputs[0].width, [layer])
    return None if why_not_one_launch(graph, passes) else graph
