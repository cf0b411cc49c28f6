"""torch's private APIs, each with a slower fallback on public ones. A missing name warns once.

Names are looked up at import, so an error that arises inside a call is never taken for one.
"""

import warnings
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import reduce
from importlib import import_module
from operator import attrgetter, is_, or_
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.fx.node import map_aggregate
from torch.overrides import has_torch_function

Op = Callable[..., Any]
Function = TypeVar("Function", bound=Op)


def _find(path: str, fallback: Any = None, root: object = torch) -> Any:
    try:
        return attrgetter(path)(root)
    except AttributeError:
        message = f"torch {torch.__version__} has no {path}, so tsengine takes a slower path"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return fallback


def _assert_by_indexing(condition: Tensor, message: str) -> None:
    """An index out of range is a device-side assertion too, but it cannot show the message."""
    condition.view(1).index_select(0, (~condition).view(1).long())


def _map_leaves(function: Op, tree: Any) -> Any:
    """`map_aggregate` alone would make lists and dicts immutable, such as a module's hooks."""
    if type(tree) in (dict, OrderedDict):
        return type(tree)({key: _map_leaves(function, part) for key, part in tree.items()})
    if type(tree) in (list, tuple):
        return type(tree)(_map_leaves(function, part) for part in tree)
    return map_aggregate(tree, function)


def _leaves(tree: Any) -> list[Any]:
    leaves: list[Any] = []
    map_aggregate(tree, leaves.append)
    return leaves


def _softmax_or_zeros(x: Tensor, dim: int) -> Tensor:
    empty = x.isneginf().all(dim, keepdim=True)
    return x.masked_fill(empty, 0).softmax(dim).masked_fill(empty, 0)


def _split_like(flat: Tensor, like: list[Tensor]) -> list[Tensor]:
    pieces = flat.split([one.numel() for one in like])
    return [piece.view(one.shape) for piece, one in zip(pieces, like, strict=True)]


assert_async: Callable[[Tensor, str], None] = _find("_assert_async", _assert_by_indexing)
#: A reshape that autograd does not see as a view, so that an op's result can be changed in place.
unsafe_view: Callable[[Tensor, tuple[int, ...]], Tensor] = _find(
    "ops.aten._unsafe_view", lambda tensor, shape: tensor.view(shape).clone()
)
#: A softmax that gives zeros where every value is minus infinity.
softmax_or_zeros: Op = _find("ops.aten._safe_softmax", _softmax_or_zeros)
flatten_tensors: Callable[[list[Tensor]], Tensor] = _find(
    "_C._nn.flatten_dense_tensors", lambda tensors: torch.cat([t.flatten() for t in tensors])
)
unflatten_tensors: Callable[[Tensor, list[Tensor]], Sequence[Tensor]] = _find(
    "_C._nn.unflatten_dense_tensors", _split_like
)
#: In this context a view costs half as much, as autograd does not learn what it is a view of.
untracked_views: Callable[[], Any] = _find("_C._AutoDispatchBelowADInplaceOrView", nullcontext)
is_fx_tracing: Callable[[], bool] = _find("fx._symbolic_trace.is_fx_symbolic_tracing", bool)
tree_leaves: Callable[[Any], list[Any]] = _find("utils._pytree.tree_leaves", _leaves)
tree_map: Op = _find("utils._pytree.tree_map", _map_leaves)


def tree_map_only(kind: Any, function: Op, tree: Any) -> Any:
    return tree_map(lambda leaf: function(leaf) if isinstance(leaf, kind) else leaf, tree)


#: Where those of torch's built-in ops are that `torch` itself does not have.
MODULES_OF_OPS = [f"torch._C._{name}" for name in ("nn", "fft", "linalg", "special")]
MODULES_OF_OPS += ["torch._ops.aten"]
OpOverload: Any = type(torch.ops.aten.relu.default)
_DispatchMode: Any = _find("utils._python_dispatch.TorchDispatchMode") or (
    import_module("torch.utils.checkpoint").TorchDispatchMode
)


class DispatchMode(_DispatchMode):  # type: ignore[misc]
    """`TorchDispatchMode`, without importing the compiler at its first op, which takes seconds."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


#: `torch.compiler.disable`, without importing the compiler until the first call.
lazy_disable: Op = _find("_compile._disable_dynamo", torch.compiler.disable)
_EVAL_FRAME = ("set_code_exec_strategy", "_FrameExecStrategy", "_FrameAction.SKIP")
_set_strategy, _Strategy, _SKIP = (_find(f"_C._dynamo.eval_frame.{name}") for name in _EVAL_FRAME)


def skip_dynamo(function: Function) -> Function:
    """Keeps torch.compile from starting on this function, or on what it calls, when they run
    between its graphs. Unlike `torch.compiler.disable`, it adds nothing to a call."""
    if None in (_set_strategy, _Strategy, _SKIP):
        return cast(Function, lazy_disable(function))
    _set_strategy(function.__code__, _Strategy(_SKIP, _SKIP))
    return function


_saved_tensors_hooks = _find("_C._autograd._top_saved_tensors_default_hooks", lambda _: True)


def may_be_recomputed() -> bool:
    """As in a checkpoint, whose second run of a call must save the same tensors as the first."""
    return _saved_tensors_hooks(False) is not None


def _exporting_flag() -> bool:
    return torch.compiler._is_exporting_flag


# An older torch's own function is also true under torch.compile, and a newer one has no flag.
_HAS_FLAG = torch.__version__ < "2.13" and _find("compiler._is_exporting_flag") is not None
is_exporting = _exporting_flag if _HAS_FLAG else torch.compiler.is_exporting


def _functorch_refuses_function() -> bool:
    """Under a `torch.func` transform, an autograd function without `setup_context` raises."""
    try:
        _WithoutSetupContext.apply()
    except RuntimeError:
        return True
    return False


_WithoutSetupContext: Any = type("Probe", (torch.autograd.Function,), {"forward": lambda ctx: None})
in_functorch: Op = _find("_C._are_functorch_transforms_active", _functorch_refuses_function)
_HAS_LEVEL = _find("autograd.forward_ad._current_level") is not None


def in_forward_ad() -> bool:
    if _HAS_LEVEL:
        return forward_ad._current_level >= 0
    return forward_ad.unpack_dual(probe := torch.empty(0)).primal is not probe  # else it is a view


_included_keys = _find("_C._dispatch_tls_local_include_set")
_keys_of = _find("_C._dispatch_keys")
_autocast_enabled = _find("_C._is_any_autocast_enabled")
_profiler_enabled = _find("_C._autograd._profiler_enabled")
_CAN_READ_KEYS = None not in (_included_keys, _keys_of, _autocast_enabled, _profiler_enabled)
_any_requires_grad = _find("_C._any_requires_grad")
_below_autograd = _find("_C._AutoDispatchBelowAutograd")
_KEYS_BELOW_AUTOGRAD = _find("_C._after_autograd_keyset")


def _key_mask(*names: str) -> int:
    keys = [torch.DispatchKeySet(getattr(torch.DispatchKey, name)).raw_repr() for name in names]
    return reduce(or_, keys)


_ONE_DEVICE = (_key_mask("CPU", "AutogradCPU"), _key_mask("CUDA", "AutogradCUDA"))
_PASS_THROUGH = _key_mask("BackendSelect", "ADInplaceOrView", "AutocastCPU", "AutocastCUDA")
_OTHER_KEYS = ~reduce(or_, _ONE_DEVICE, _PASS_THROUGH)


def is_plain_eager(*tensors: Tensor) -> bool:
    """Whether no compiler, autocast, mode, transform or tensor subclass would see an op here."""
    if is_compiling() or not _CAN_READ_KEYS or in_forward_ad():
        return False
    keys = _included_keys().raw_repr()
    for tensor in tensors:
        keys |= _keys_of(tensor).raw_repr()
    return not (keys & _OTHER_KEYS or _autocast_enabled() or has_torch_function(tensors))


def can_skip_dispatcher(*tensors: Tensor) -> bool:
    """Whether the dispatcher would only call an op's kernel, with no autograd or profiler to see
    it either. For calls that take microseconds."""
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor.requires_grad:
                return False
    return is_plain_eager(*tensors) and not _profiler_enabled()


def register_kernel_and_autograd(
    library: torch.library.Library,
    op: OpOverload,
    run: Op,
    setup_context: Op,
    backward: Op,
    run_taped: Op | None = None,
) -> None:
    """As `torch.library.register_autograd`, but without its second dispatch where that would only
    call `run`: it costs as much as a small kernel. A forward-mode tangent raises.

    There, `run_taped(ctx, inputs)` takes the place of both `setup_context` and `run`.
    """

    def refuse_tangents(*inputs: Any) -> Any:
        if in_forward_ad():  # a tangent of `torch.func.jvp` cannot be seen here, and would be lost
            raise NotImplementedError(f"{op.name()} has no jvp for forward-mode AD")
        return run(*inputs)

    if any(part is None for part in (_any_requires_grad, _below_autograd, _KEYS_BELOW_AUTOGRAD)):
        library.impl(op, skip_dynamo(refuse_tangents), "CompositeExplicitAutograd")
        torch.library.register_autograd(op, backward, setup_context=setup_context, lib=library)
        return

    def redispatch(keys: torch.DispatchKeySet, inputs: tuple[Any, ...]) -> Any:
        with _below_autograd():
            if keys.raw_repr() in _ONE_DEVICE:
                return run(*inputs)
            return op.redispatch(keys & _KEYS_BELOW_AUTOGRAD, *inputs)

    def forward(ctx: Any, *arguments: Any) -> Any:
        inputs, keys = arguments[:-1], arguments[-1]
        if run_taped and keys.raw_repr() in _ONE_DEVICE:
            with _below_autograd():
                return run_taped(ctx, inputs)
        setup_context(ctx, inputs, None)
        return redispatch(keys, inputs)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(op.name(), (torch.autograd.Function,), methods)

    def kernel(keys: torch.DispatchKeySet, *inputs: Any) -> Any:
        if (torch.is_grad_enabled() and _any_requires_grad(*inputs)) or in_forward_ad():
            return function.apply(*inputs, keys)
        return redispatch(keys, inputs)

    library.impl(op, skip_dynamo(run), "CompositeExplicitAutograd")
    library.impl(op, skip_dynamo(kernel), "Autograd", with_keyset=True)


_HOOK_TABLES = ("_forward_pre_hooks", "_forward_hooks")
_GLOBAL_HOOKS = [_find(f"nn.modules.module._global{table}", {}) for table in _HOOK_TABLES]


def forward_hooks(module: nn.Module) -> dict[str, list[Any]]:
    """The hooks that can change a result, by the name of what they are on."""
    tables = {"all modules": _GLOBAL_HOOKS}
    for name, part in module.named_modules(prefix="self"):
        tables[name] = [getattr(part, table, {}) for table in _HOOK_TABLES]
    return {name: [*before.values(), *after.values()] for name, (before, after) in tables.items()}


def parameter_of(module: nn.Module, name: str) -> Tensor:
    """As `getattr`, which looks for a parameter only after it has built an AttributeError."""
    found: Tensor | None = getattr(module, "_parameters", {}).get(name)
    return getattr(module, name) if found is None else found


def has_hooks(x: Tensor) -> bool:
    """On its gradient. True if unknown."""
    return bool(
        getattr(x, "_backward_hooks", True) or getattr(x, "_post_accumulate_grad_hooks", True)
    )


def rnn_weights(module: nn.RNNBase) -> list[Any]:
    """`all_weights` as one list. Its fields exist only on instances, so this looks at each call."""
    try:
        module._update_flat_weights()
        return module._flat_weights
    except AttributeError:
        return [weight for cell in module.all_weights for weight in cell]


def rnn_weights_are_cached(module: nn.RNNBase) -> bool:
    """Whether torch's own list of the weights holds the module's parameters. False if unknown."""
    try:
        current = map(module._parameters.get, module._flat_weights_names)
        return all(map(is_, current, module._flat_weights))
    except AttributeError:
        return False
