"""Says in words which path runs, and why."""

import inspect
from itertools import chain

import torch
from torch import Tensor, nn

from tsengine.backends import forced, instruction_set, triton
from tsengine.backends.torch_private import CAN_INSPECT_MODULES
from tsengine.engine import Network
from tsengine.errors import check_int
from tsengine.layers import Graph
from tsengine.nn import conv, crossover, gpu_crossover, parts, recurrent
from tsengine.nn.accelerated import Accelerated
from tsengine.nn.eligibility import FLOATS
from tsengine.nn.passes_report import describe_passes
from tsengine.nn.paths import Paths
from tsengine.nn.whole import Whole

_LONG = 1024  # a number of steps at which only a layer's width decides


def explain(module: nn.Module, example: Tensor | None = None, *, steps: int = 24) -> str:
    """What runs on the engine, as the module stands now.

    For the result of `accelerate` it is about a call on `example`, by default the one given there.
    For a network it lists what the passes do, also in a rollout of `steps`, with the multiply-adds
    before and after.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got {type(module).__name__}")
    if isinstance(module, Accelerated):
        lines = _paths(module._tsengine_paths, example)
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


def _paths(paths: Paths, example: Tensor | None) -> list[str]:
    if _is_compiled(paths):
        return ["It is compiled from its own forward, without the kernels."]
    whole = paths.whole()
    x = example if isinstance(example, Tensor) else paths.current_example()
    lines, falls_back = [], False
    for label, gradients in (("Without gradients", False), ("With gradients", True)):
        with torch.set_grad_enabled(gradients):
            answer = whole.weights_for(x) if isinstance(whole, Whole) and x is not None else whole
        obstacle = answer if isinstance(answer, str) else None
        falls_back |= obstacle is not None
        path = f"its own forward ({obstacle})" if obstacle else "the whole network in one op"
        lines.append(f"{label}: {path}" if x is None else f"{label}, on {list(x.shape)}: {path}")
    if isinstance(whole, Whole):
        lines += ["Read as:", *_layers(whole.reading.graph)]
        lines += _launches(whole.reading.graph, x) if x is not None else []
    if falls_back:
        fused = _fused_parts(paths.module) if CAN_INSPECT_MODULES else []
        fused += _own_parts(paths.module)
        lines += ["In its own forward:", *fused, f"  {'the rest' if fused else 'all'}: torch"]
    return lines


def _is_compiled(paths: Paths) -> bool:
    """After `compile()` on the original, every call goes to that. A recurrence in the accelerated
    module leaves the graph."""
    if not CAN_INSPECT_MODULES or (call := paths.module._compiled_call_impl) is None:
        return False
    owner = getattr(inspect.unwrap(call), "__self__", None)
    return not (paths.recurs and isinstance(owner, Accelerated))


def _layers(graph: Graph) -> list[str]:
    return [f"  {layer}" for layer in graph.layers]


def _fused_parts(module: nn.Module) -> list[str]:
    """torch's modules that a stand-in runs on the kernels."""
    lines = []
    for name, part in parts.reachable(module):
        if isinstance(part, nn.RNNBase) and type(part) in parts.RECURRENT:
            lines.append(_line(name, type(part).__name__, part))
        for start in parts.runs_in(part):
            first = list(part._modules.values())[start]
            assert isinstance(first, nn.Conv1d)
            lines.append(_line(f"{name}[{start}:{start + 3}]", "Conv1d, ReLU, AvgPool1d", first))
    return lines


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
        return _gpu_verdict(part, least[0])
    without, with_ = map(_from_batch, least)
    verdict = without if without == with_ else f"{without} without gradients; {with_} with them"
    if isinstance(part, nn.RNNBase):
        enough = (
            n for n in range(1, _LONG) if recurrent.least_batch(part, n, weight, False) == least[0]
        )
        if (steps := next(enough)) > 1:
            verdict += f"; torch under {steps} steps"
    return verdict


def _gpu_verdict(part: nn.RNNBase | nn.Conv1d, least: int) -> str:
    """`least` is a recurrent part's least batch."""
    if not gpu_crossover.HAS_TRITON:
        return f"torch, as {gpu_crossover.NO_TRITON}"
    if isinstance(part, nn.Conv1d):
        least = gpu_crossover.for_convolution(
            part.out_channels, part.in_channels, part.kernel_size[0], 1
        )
    if least == crossover.NEVER:
        return "torch (cuDNN is expected to be faster at this width)"
    return "fused" if least == 1 else f"fused where batch x length is at least {least:,}"


def _from_batch(least: int) -> str:
    if least == crossover.NEVER:
        return "torch (faster at this width)"
    return "fused" if least == 1 else f"fused from a batch of {least}"
