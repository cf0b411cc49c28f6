"""The C++ kernels. This side allocates their results, and orders their work."""

from dataclasses import replace
from functools import lru_cache

from torch import Tensor  # before the extension, so that the two share one OpenMP runtime

from tsengine.backends.base import NO_STATE, KernelBackend, Rollout, State
from tsengine.backends.cpu import _kernels
from tsengine.backends.cpu.plans import plan, recipe
from tsengine.backends.cpu.threads import threads
from tsengine.backends.memory import require_tensor_memory
from tsengine.backends.training import Trained, Training
from tsengine.layers import Chain, Conv1d

# From this many pooled positions on, a signal's own positions fill vectors well enough, and
# need no transposing. Below it, lanes are signals and padded taps are skipped.
_LONG_SIGNAL = 8


def instruction_sets() -> list[str]:
    """The instruction sets that this machine can run, fastest first."""
    return _kernels.instruction_sets()


class CpuBackend(KernelBackend):
    def __init__(self, isa: str) -> None:
        self.isa = isa
        self._kernels = _kernels.Kernels(isa)

    def windows(self, series: Tensor, size: int, step: int, horizon: int) -> tuple[Tensor, Tensor]:
        count = (series.shape[1] - size - horizon) // step + 1
        inputs = series.new_empty(len(series), count, size)
        targets = series.new_empty(len(series), count, horizon)
        self._kernels.windows(threads(), series, step, inputs, targets)
        return inputs, targets

    def gather_windows(
        self,
        series: Tensor,
        offsets: Tensor | None,
        index: Tensor,
        size: int,
        horizon: int,
        center: Tensor | None,
        scale: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        inputs = series.new_empty(len(index), size, series.shape[-1])
        targets = series.new_empty(len(index), horizon, series.shape[-1])
        self._kernels.gather_windows(
            threads(), series, offsets, index, center, scale, inputs, targets
        )
        return inputs, targets

    def recur(
        self,
        chain: Chain,
        x: Tensor,
        weights: Tensor,
        model_index: Tensor | None,
        initial: State,
        y: Tensor,
        final: State,
    ) -> None:
        self._kernels.forward(*_models(chain, weights, model_index), x, y, initial, final)

    def recur_backward(
        self,
        chain: Chain,
        x: Tensor,
        weights: Tensor,
        model_index: Tensor | None,
        initial: State,
        dy: Tensor | None,
        dfinal: State,
        dinitial: State,
    ) -> tuple[Tensor, Tensor]:
        dx, dweights = x.new_empty(*x.shape), weights.new_zeros(*weights.shape)
        models = _models(chain, weights, model_index)
        self._kernels.backward(*models, x, dy, initial, dfinal, dx, dweights, dinitial)
        return dx, dweights

    def convolve(
        self, layer: Conv1d, x: Tensor, weights: Tensor, model_index: Tensor | None
    ) -> Tensor:
        whole, position = _conv_chains(layer, x.shape[1], x.shape[2])
        y = x.new_empty(x.shape[0], layer.filters, whole.output.steps)
        if whole.output.steps < _LONG_SIGNAL:
            models = _models(whole, weights, model_index)
            self._kernels.forward(*models, x.mT, y.mT, NO_STATE, NO_STATE)
        else:
            models = _models(position, weights, model_index)
            self._kernels.slide(*models, layer.output_stride, layer.pads[0], x, y)
        return y

    def convolve_backward(
        self, layer: Conv1d, x: Tensor, weights: Tensor, model_index: Tensor | None, dy: Tensor
    ) -> tuple[Tensor, Tensor]:
        whole, position = _conv_chains(layer, x.shape[1], x.shape[2])
        dx, dweights = x.new_zeros(x.shape), weights.new_zeros(weights.shape)
        if whole.output.steps < _LONG_SIGNAL:
            models = _models(whole, weights, model_index)
            self._kernels.backward(
                *models, x.mT, dy.mT, NO_STATE, NO_STATE, dx.mT, dweights, NO_STATE
            )
        else:
            models = _models(position, weights, model_index)
            self._kernels.slide_backward(
                *models, layer.output_stride, layer.pads[0], x, dy, dx, dweights
            )
        return dx, dweights

    def rollout(self, job: Rollout) -> Tensor:
        out = job.history.new_empty(*job.size)
        lengths = job.offsets.diff() if job.carry and job.offsets is not None else None
        self._kernels.rollout(
            *_models(job.chain, job.weights, job.model_index, lengths),
            job.history,
            job.offsets,
            job.origins,
            job.future,
            job.known,
            job.low,
            job.high,
            job.noise,
            job.seeds,
            job.quantiles,
            job.steps,
            job.paths,
            job.carry,
            job.ensemble,
            job.argmax,
            out,
        )
        return out

    def train(self, job: Training) -> Trained:
        chain, models = job.chain, len(job.weights)
        result = Trained(
            job.weights.new_empty(job.weights.shape),
            job.weights.new_empty(models, job.recipe.periods),
            job.weights.new_empty(models, job.recipe.periods),
            job.seeds.new_empty(models),
        )
        self._kernels.train(
            *_models(chain, job.weights, None),
            recipe(job.recipe),
            chain.fixed_count,
            sorted(set(range(chain.input.width)) - {*chain.targets, *job.known}),
            job.inputs,
            job.targets,
            job.first_rows,
            job.counts_before,
            job.training_spans,
            job.validation_spans,
            job.seeds,
            *result,
        )
        return result


def _models(
    chain: Chain, weights: Tensor, model_index: Tensor | None, lengths: Tensor | None = None
) -> tuple[int, _kernels.ChainPlan, Tensor, Tensor | None, Tensor | None]:
    """The arguments with which every network kernel starts.

    The last is the order of work. It makes neighbours of the series that share a model, so that
    its weights are broadcast, and then of those with like `lengths`, so that no lane waits long.
    """
    order = None if lengths is None else lengths.argsort(stable=True)
    if model_index is not None:
        by_model = (model_index if order is None else model_index[order]).argsort(stable=True)
        order = by_model if order is None else order[by_model]
    if not weights.is_contiguous():
        require_tensor_memory("a copy of the weights", weights.shape, weights)
        weights = weights.contiguous()
    return threads(), plan(chain), weights, model_index, order


@lru_cache(maxsize=256)
def _conv_chains(layer: Conv1d, channels: int, length: int) -> tuple[Chain, Chain]:
    """The layer on a whole signal, and on just the steps under one pooled position."""
    position = Chain(layer.receptive_field, channels, [replace(layer, padding=0)])
    return Chain(length, channels, [layer]), position
