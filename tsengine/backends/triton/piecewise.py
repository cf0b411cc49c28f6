"""A chain past the envelope, layer by layer: the kernels run each convolution or recurrent layer
that fits them, and torch the rest."""

from functools import lru_cache

from torch import Tensor

from tsengine.backends.base import Backend
from tsengine.backends.passes import passes_on
from tsengine.backends.reference import ReferenceBackend
from tsengine.backends.reference.layers import ForwardContext, apply, run_stages
from tsengine.backends.triton.limits import MAX_WIDTH, why_not_one_launch
from tsengine.layers import Chain, Conv1d, Layer
from tsengine.layers.chain import Stage


class Piecewise(ReferenceBackend):
    def __init__(self, kernels: Backend) -> None:
        self._pass = passes_on(kernels)

    def run(
        self,
        chain: Chain,
        x: Tensor,
        weights: Tensor,
        model_index: Tensor | None,
        state: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        def run_stage(stage: Stage, x: Tensor, run: ForwardContext) -> Tensor:
            alone = _alone(stage.layer, *stage.input[:2])
            if alone is None:
                own = stage.weights(weights).items()
                rows = {name: w if model_index is None else w[model_index] for name, w in own}
                return apply(stage.layer, x, rows, run)
            row = weights.narrow(1, min(stage.offsets.values()), alone.parameter_count)
            initial = run.initial.pop(0) if alone.state_size else None
            y, final = self._pass(alone, x, row, model_index, initial)
            run.final += [] if final is None else [final]
            return y

        return run_stages(chain, x, state, run_stage)


@lru_cache(maxsize=256)
def _alone(layer: Layer, steps: int, width: int) -> Chain | None:
    """The layer as a chain of its own, if the kernels should run it."""
    if not (layer.state_size or isinstance(layer, Conv1d)) or width > MAX_WIDTH:
        return None
    chain = Chain(steps, width, [layer])
    return None if why_not_one_launch(chain) else chain
