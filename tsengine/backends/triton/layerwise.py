"""A graph beyond the kernels' limits, layer by layer: the kernels run each convolution or
recurrent layer that fits them, and torch the rest."""

from functools import lru_cache

from torch import Tensor

from tsengine.backends.autograd import differentiable
from tsengine.backends.base import Backend, Batch, Pair
from tsengine.backends.cuda_modes import without_tf32
from tsengine.backends.reference import ReferenceBackend
from tsengine.backends.reference.layers import ForwardContext, apply, run_graph
from tsengine.backends.triton.limits import MAX_WIDTH, why_not_one_launch
from tsengine.layers import Conv1d, Graph, Layer
from tsengine.layers.stages import Stage


class LayerwiseBackend(ReferenceBackend):
    forward_stateful = without_tf32()(ReferenceBackend.forward_stateful)
    backward_stateful = without_tf32()(ReferenceBackend.backward_stateful)

    def __init__(self, kernels: Backend) -> None:
        self._forward = differentiable(kernels)

    def run(self, batch: Batch, state: Tensor) -> Pair:
        model_index = batch.model_index

        def run_stage(stage: Stage, x: Tensor, weights: Tensor, context: ForwardContext) -> Tensor:
            single = _single_layer_chain(stage.layer, *stage.input[:2])
            if single is None:
                own = stage.weights(weights).items()
                rows = {name: w if model_index is None else w[model_index] for name, w in own}
                return apply(stage.layer, x, rows, context)
            row = weights.narrow(1, min(stage.offsets.values()), single.parameter_count)
            initial = context.initial.pop(0) if single.state_size else None
            y, final = self._forward(single, x, row, model_index, initial)
            context.final += [] if final is None else [final]
            return y

        return run_graph(batch.graph, batch.x, batch.weights, state, run_stage)


@lru_cache(maxsize=256)
def _single_layer_chain(layer: Layer, steps: int, width: int) -> Graph | None:
    """The layer as a graph of its own, if the kernels should run it."""
    if not (layer.state_size or isinstance(layer, Conv1d)) or width > MAX_WIDTH:
        return None
    graph = Graph(steps, width, [layer])
    return None if why_not_one_launch(graph) else graph
