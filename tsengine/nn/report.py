"""Says in words which path runs, and why."""

from functools import partial
from itertools import chain
from types import FunctionType

import torch
from torch import Tensor, nn

from tsengine.backends import forced, instruction_set, triton
from tsengine.engine import Network
from tsengine.errors import check_int
from tsengine.importers import UnsupportedModel
from tsengine.importers.global_state import keeping_random_states
from tsengine.importers.torch.tracing import copy_of, results_of
from tsengine.layers import Graph
from tsengine.nn import conv, crossover, gpu_crossover, recurrent
from tsengine.nn.accelerated import COMPILED_METHODS, Accelerated, accelerate
from tsengine.nn.eligibility import FLOATS
from tsengine.nn.passes_report import describe_passes
from tsengine.quiet import ignoring_warnings

_LONG = 1024  # a number of steps at which only a layer's width decides


def explain(module: nn.Module, example: Tensor | None = None, *, steps: int = 24) -> str:
    """What runs on the engine, as the module stands now.

    For the result of `accelerate` it lists what each kind of call so far has fused. Before the
    first, or with an `example`, it tries `forward` on a copy of the module.
    For a network it lists what the passes do, also in a rollout of `steps`, with the multiply-adds
    before and after.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got {type(module).__name__}")
    if isinstance(module, Accelerated):
        lines = _calls(module, example)
    elif isinstance(module, Network):
        lines = ["The whole network runs in one op:", *_layers(module.architecture.graph)]
        lines += _launches(module.architecture.graph, module.weights)
        lines += describe_passes(module, check_int("steps", steps, 1))
    else:
        lines = _own_parts(module) or ["All of it runs in torch: pass it to te.accelerate."]
    return "\n".join([f"{type(module).__name__} (kernels: {_kernels(module)})", *lines])


def _kernels(module: nn.Module) -> str:
    if forced():
        return f"the forced backend {forced()!r}"
    if not any(tensor.is_cuda for tensor in chain(module.parameters(), module.buffers())):
        return f"the CPU, {instruction_set()}"
    return "the GPU, Triton" if gpu_crossover.HAS_TRITON else f"none, as {gpu_crossover.NO_TRITON}"


def _launches(graph: Graph, like: Tensor) -> list[str]:
    """How Triton runs it, where Triton would."""
    if forced() == "triton" or (like.is_cuda and not forced() and gpu_crossover.HAS_TRITON):
        return [f"A pass or a whole rollout: {triton.describe_launches(graph)}"]
    return ["That op runs in plain torch, step by step."] if like.is_cuda and not forced() else []


def _calls(module: Accelerated, example: Tensor | None) -> list[str]:
    """The calls so far, or else a trial call on a copy with and without gradients."""
    if example is not None or not any(method.notes for method in module._tsengine_methods):
        source = module._tsengine
        x = source.example(source.batch) if example is None else example
        if x is None:
            return ["It has not been called yet, and the example is not one tensor."]
        try:
            module = _tried(module, x)
        except UnsupportedModel as error:
            return [f"It has not been called yet, and a trial call is not possible: {error}"]
    lines = []
    for method in module._tsengine_methods:
        for (gradients, training, _, shape), notes in method.notes.items():
            mode = f"in {'training' if training else 'evaluation'} mode"
            given = "" if shape is None else f" on {list(shape)}"
            lines.append(
                f"{method.name}{given}, {mode}, with{'' if gradients else 'out'} gradients:"
            )
            lines += [f"  {note}" for note in notes] or ["  All ops: in torch"]
            graphs = [note.graph for note in notes if note.fused and note.graph]
            lines += [f"  {line}" for graph in graphs for line in _launches(graph, _device(module))]
    if others := _other_methods(module):
        lines.append(f"In torch, except where they call one of those: {', '.join(others)}")
    return lines


def _tried(module: Accelerated, x: Tensor) -> Accelerated:
    """A copy, in the same mode and without its own hooks, after calls of its `forward`."""
    twin = accelerate(copy_of(module._tsengine.module), x)
    assert isinstance(twin, Accelerated)
    with keeping_random_states(x.device), torch.inference_mode(False), ignoring_warnings():
        for gradients in (False, True):
            with torch.set_grad_enabled(gradients):
                results_of(partial(type(twin).forward, twin), [x.detach().clone()])
    return twin


def _other_methods(module: Accelerated) -> list[str]:
    """The public ones that the module's own class defines, and that are not compiled."""
    kind = module._tsengine_class
    members = {} if kind.__module__.startswith("torch.") else vars(kind)
    own = [name for name, member in members.items() if isinstance(member, FunctionType)]
    hidden = ("_", *COMPILED_METHODS)
    return [name for name in own if not name.startswith(hidden) and not hasattr(nn.Module, name)]


def _device(module: nn.Module) -> Tensor:
    """A tensor that is where the module is."""
    return next(chain(module.parameters(), module.buffers()), torch.empty(0))


def _layers(graph: Graph) -> list[str]:
    return [f"  {layer}" for layer in graph.layers]


def _own_parts(module: nn.Module) -> list[str]:
    return [
        _line(name, type(part).__name__, part)
        for name, part in module.named_modules()
        if isinstance(part, recurrent.KernelRecurrence | conv.ConvReLUPool | Network)
    ]


def _line(name: str, kind: str, part: nn.RNNBase | nn.Conv1d | Network) -> str:
    if isinstance(part, Network):
        verdict = ". ".join(["one op", *_launches(part.architecture.graph, part.weights)])
    else:
        verdict = _verdict(part)
    return f"  {name or 'self'} ({kind}): {verdict}"


def _verdict(part: nn.RNNBase | nn.Conv1d) -> str:
    weight = next(part.parameters())
    if not (weight.is_cpu or weight.is_cuda) or weight.dtype not in FLOATS:
        return f"torch, as there is no kernel for {weight.dtype} on {weight.device}"
    if isinstance(part, nn.RNNBase):
        if lack := recurrent.lacks_kernel(part):
            return f"torch, as {lack}"
        least = [recurrent.least_batch(part, _LONG, weight, on) for on in (False, True)]
    else:
        least = [crossover.for_convolution(part, 1, part.weight.dtype, on) for on in (False, True)]
    if forced():
        return "fused"
    if weight.is_cuda:
        return _gpu_verdict(part, weight)
    without, with_ = map(_from_batch, least)
    verdict = without if without == with_ else f"{without} without gradients; {with_} with them"
    if isinstance(part, nn.RNNBase):
        enough = (
            n for n in range(1, _LONG) if recurrent.least_batch(part, n, weight, False) == least[0]
        )
        if (steps := next(enough)) > 1:
            verdict += f"; torch under {steps} steps"
    return verdict


def _gpu_verdict(part: nn.RNNBase | nn.Conv1d, weight: Tensor) -> str:
    if not gpu_crossover.HAS_TRITON:
        return f"torch, as {gpu_crossover.NO_TRITON}"
    if isinstance(part, nn.Conv1d):
        least = gpu_crossover.for_convolution(
            part.out_channels, part.in_channels, part.kernel_size[0], 1
        )
    else:
        least = recurrent.least_batch(part, 1, weight, False)
    if least == crossover.NEVER:
        return "torch (cuDNN is expected to be faster at this width)"
    return f"fused where batch x length is at least {least:,}"


def _from_batch(least: int) -> str:
    if least == crossover.NEVER:
        return "torch (faster at this width)"
    return "fused" if least == 1 else f"fused from a batch of {least}"
