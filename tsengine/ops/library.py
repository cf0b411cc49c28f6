"""Registers an op with everything that torch asks of one."""

from collections.abc import Callable
from functools import partial, reduce
from operator import or_
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C._dynamo import eval_frame
from torch.autograd import forward_ad

from tsengine.backends import backend, forced
from tsengine.errors import InputError

_LIBRARY = torch.library.Library("tsengine", "DEF")
_BELOW_AUTOGRAD = torch._C._after_autograd_keyset


def _mask(*names: str) -> int:
    keys = [torch.DispatchKeySet(getattr(torch.DispatchKey, name)).raw_repr() for name in names]
    return reduce(or_, keys)


_ONLY_CPU = _mask("CPU", "AutogradCPU")
_ONLY_CUDA = _mask("CUDA", "AutogradCUDA")
_ONE_DEVICE = (_ONLY_CPU, _ONLY_CUDA)
_ORDINARY = _ONLY_CPU | _ONLY_CUDA
_ORDINARY |= _mask("BackendSelect", "ADInplaceOrView", "AutocastCPU", "AutocastCUDA")
_NOT_STRIDED = [
    f"{layout}{device}"
    for layout in ("Sparse", "SparseCsr", "NestedTensor")
    for device in ("CPU", "CUDA")
] + ["MkldnnCPU"]
Op = Callable[..., Any]
Function = TypeVar("Function", bound=Op)


def skip_dynamo(function: Function) -> Function:
    """Keeps torch.compile from starting on this function, or on what it calls, when they run
    between its graphs. Unlike `torch.compiler.disable`, it costs a call nothing."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


def can_skip_dispatcher(*tensors: Tensor) -> bool:
    """Whether the dispatcher would do nothing with an op on these tensors but run it: no autograd,
    compiler, autocast, profiler, mode or tensor subclass is waiting. A caller whose kernel takes
    mere microseconds may then save the trip."""
    if torch.compiler.is_compiling() or torch.is_grad_enabled() or forward_ad._current_level >= 0:
        return False
    keys = torch._C._dispatch_tls_local_include_set().raw_repr()
    for tensor in tensors:
        keys |= torch._C._dispatch_keys(tensor).raw_repr()
    return not (
        keys & ~_ORDINARY
        or torch._C._is_any_autocast_enabled()
        or torch._C._autograd._profiler_enabled()
        or torch.overrides.has_torch_function(tensors)
    )


def define(schema: str, run: Op, fake: Op, backward: Op | None = None) -> Op:
    """`backward(inputs, *output gradients)` returns gradients for the leading inputs.

    The gradient of an unused output is None. Without `backward`, the op raises when a gradient is
    asked of it.
    """
    name = schema.partition("(")[0]
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    op: torch._ops.OpOverload = getattr(torch.ops.tsengine, name).default
    _LIBRARY.impl(name, skip_dynamo(run), "CompositeExplicitAutograd")
    _LIBRARY.impl(name, _autograd_kernel(op, run, backward), "Autograd", with_keyset=True)
    torch.library.register_fake(op, _without_values(op, fake), lib=_LIBRARY)
    for key in _NOT_STRIDED:
        _LIBRARY.impl(name, partial(_refuse_layout, op), key)
    for device in ("cpu", "cuda"):
        torch.library.register_autocast(op, device, torch.float32, lib=_LIBRARY)
    return op


def _tensors(op: torch._ops.OpOverload, inputs: tuple[Any, ...]) -> dict[str, Tensor]:
    pairs = zip(op._schema.arguments, inputs, strict=False)
    return {argument.name: value for argument, value in pairs if isinstance(value, Tensor)}


def _refuse_layout(op: torch._ops.OpOverload, *inputs: Any) -> None:
    tensors = _tensors(op, inputs).items()
    name = next(name for name, one in tensors if one.layout != torch.strided or one.is_nested)
    raise TypeError(f"{name} must be an ordinary dense tensor: convert it, as with .to_dense()")


def _without_values(op: torch._ops.OpOverload, fake: Op) -> Op:
    """One meta tensor sends a call to `fake`, whose unwritten results must not pass for real."""

    def kernel(*inputs: Any) -> Any:
        tensors = _tensors(op, inputs)
        meta = [name for name, one in tensors.items() if one.is_meta]
        real = [name for name in tensors if name not in meta and tensors[name].is_floating_point()]
        if meta and real:
            raise InputError(f"{meta[0]} is on meta, but {real[0]} on {tensors[real[0]].device}")
        return fake(*inputs)

    return kernel


def _autograd_kernel(op: torch._ops.OpOverload, run: Op, backward: Op | None) -> Op:
    """What `torch.library.register_autograd` would make, without its second trip through the
    dispatcher when nothing waits there. That trip costs as much as a small kernel."""
    defaults = [argument.default_value for argument in op._schema.arguments]

    def below(keys: torch.DispatchKeySet, *inputs: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            if keys.raw_repr() in _ONE_DEVICE:
                return run(*inputs)
            return op.redispatch(keys & _BELOW_AUTOGRAD, *inputs)

    def forward(ctx: Any, keys: torch.DispatchKeySet, *inputs: Any) -> Any:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*[value if isinstance(value, Tensor) else None for value in inputs])
        ctx.others = [None if isinstance(value, Tensor) else value for value in inputs]
        ctx.forced = forced()
        return below(keys, *inputs)

    @skip_dynamo
    def pull_back(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
        inputs = [other if tensor is None else tensor for tensor, other in pairs]
        given = [gradient for gradient in gradients if gradient is not None]
        if not given:
            results = []
        elif backward is None:
            results = [
                _no_gradient(given[0], value, op.name()) if wanted else None
                for value, wanted in zip(inputs, ctx.needs_input_grad[1:], strict=True)
            ]
        elif ctx.forced and not forced():  # on a GPU this is another thread, with another context
            with backend(ctx.forced):
                return pull_back(ctx, *gradients)
        else:
            results = backward(inputs + defaults[len(inputs) :], *gradients)
        return None, *results, *[None] * (len(inputs) - len(results))

    methods = {"forward": staticmethod(forward), "backward": staticmethod(pull_back)}
    function: Any = type(op.name(), (torch.autograd.Function,), methods)

    @skip_dynamo
    def kernel(keys: torch.DispatchKeySet, *inputs: Any) -> Any:
        tracked = torch.is_grad_enabled() and torch._C._any_requires_grad(*inputs)
        if tracked or forward_ad._current_level >= 0:  # a tangent is refused, and never dropped
            return function.apply(keys, *inputs)
        return below(keys, *inputs)

    return kernel


def _refuse(gradient: Tensor, like: Tensor, name: str) -> Tensor:
    raise NotImplementedError(
        f"{name} has no gradient: where one is needed, use plain torch for that part"
    )


# The refusal is an op itself, because torch.compile traces a backward that may never be run.
_no_gradient = define(
    "no_gradient(Tensor gradient, Tensor like, str name) -> Tensor",
    _refuse,
    lambda gradient, like, name: torch.empty_like(like),
)
