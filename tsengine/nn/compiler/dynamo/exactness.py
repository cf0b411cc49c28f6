"""Where Dynamo, as it comes, gives another result than the Python that it traces."""

import functools
import operator
import os
import sys
from collections import OrderedDict, deque
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
from torch import Tensor
from torch._dynamo import exc, guards, source, symbolic_convert
from torch._dynamo.variables import (
    base,
    builder,
    functions,
    higher_order_ops,
    misc,
    nn_module,
    tensor,
    user_defined,
)
from torch.fx import Node

from tsengine.nn.compiler.fx_graphs import name_of

#: An object, the name of one of its attributes, and what that is to be while Dynamo traces.
Replacement = tuple[Any, str, Any]
Method = Callable[..., Any]

SETTINGS = {
    "trace_numpy": False,  # it would draw NumPy's random numbers from torch's generator
    "rewrite_assert_with_torch_assert": False,  # which raises another error
    "skip_nnmodule_hook_guards": False,
    "skip_tensor_guards_with_matching_dict_tags": False,
    "skip_guards_on_constant_func_defaults": False,
    "use_recursive_dict_tags_for_guards": False,
}
#: Dynamo would trace their backward passes ahead of time, without their side effects, and a
#: checkpoint without its random state. It would draw from a copy of a `random.Random`.
#: A graph break leaves each to torch.
_LEFT_TO_TORCH = (
    (misc.AutogradFunctionVariable, "call_apply"),
    (misc.RandomVariable, "call_method"),
    (tensor.TensorVariable, "_method_register_hook"),
    (higher_order_ops.CheckpointHigherOrderVariable, "_call_function"),
)
_FAIL_ON_INTEGERS = """
    getitem setitem embedding embedding_bag one_hot gather scatter scatter_ scatter_add scatter_add_
    index_select index_add index_add_ index_put_ take take_along_dim cross_entropy nll_loss
    floordiv floor_divide mod remainder fmod
"""
_CHECK_THEIR_VALUES = """
    cholesky cholesky_inverse inv inverse pinv pinverse solve lstsq lu_factor svd svdvals eig eigh
    eigvals eigvalsh multinomial bernoulli poisson normal binary_cross_entropy _assert _assert_async
"""
_CACHED: Any = type(functools.cache(print))
_CACHES_ARE_PURE = ("torch", "einops")
_ABSENT = object()


def replacements() -> list[Replacement]:
    wrapped: list[tuple[type, str, Method]] = [
        (symbolic_convert.InliningInstructionTranslator, "get_globals_source_and_value", _globals),
        (symbolic_convert.InstructionTranslatorBase, "_load_attr", _load_attr),
        (builder.VariableBuilder, "_wrap", _wrap),
        (nn_module.UnspecializedNNModuleVariable, "call_function", _call_module),
    ]
    # The versions that no longer have this method guard a class's attributes themselves.
    for kind in (user_defined.UserDefinedObjectVariable, user_defined.UserDefinedClassVariable):
        wrapped += [(kind, "var_getattr", _getattr)] * ("var_getattr" in vars(kind))
    return [
        *((owner, name, _break_graph) for owner, name in _LEFT_TO_TORCH),
        *(
            (owner, name, functools.partialmethod(wrapper, getattr(owner, name)))
            for owner, name, wrapper in wrapped
        ),
    ]


def _break_graph(*args: Any, **kwargs: Any) -> None:
    explanation = "tsengine runs this between two graphs, as in one it could differ from torch."
    exc.unimplemented(gb_type="Inexact in a graph", context="", explanation=explanation, hints=[])


def keep_errors_in_place(output: Any, node: Node) -> None:
    """A graph raises outside the Python's `try` and `with` blocks, and before its side effects. So
    where there are any, an op that may fail on the values it is given runs between two graphs."""
    examples = [x.meta.get("example_value") for x in node.all_input_nodes]
    name, home = name_of(node), str(getattr(node.target, "__module__", ""))
    takes_integers = name in _FAIL_ON_INTEGERS.split() and any(
        isinstance(x, Tensor) and not x.is_floating_point() for x in examples
    )
    is_custom = home.startswith("torch._ops.") and not home.endswith((".aten", ".tsengine"))
    checks_values = name.removeprefix("linalg_") in _CHECK_THEIR_VALUES.split()
    may_fail = takes_integers or is_custom or checks_values
    if may_fail and (_is_in_a_block(output.current_tx) or _has_side_effects(output)):
        _break_graph()


def _is_in_a_block(translator: Any) -> bool:
    while translator and not translator.current_instruction.exn_tab_entry:
        translator = getattr(translator, "parent", None)
    return bool(translator)


def _has_side_effects(output: Any) -> bool:
    outside = (base.AttributeMutationExisting, base.ValueMutationExisting)
    return any(
        isinstance(x.mutation_type, outside) for x in output.side_effects._get_modified_vars()
    )


def _globals(translator: Any, original: Method, name: str) -> Any:
    """Older versions look a function's globals up by the name of its module, and so find others or
    none for a file that was loaded by its path. Without a name, they take the function's own."""
    scope = translator.f_globals
    module = scope.get("__name__")
    if module is None or getattr(sys.modules.get(module), "__dict__", None) is scope:
        return original(translator, name)
    del scope["__name__"]
    try:
        return original(translator, name)
    finally:
        scope["__name__"] = module


def _wrap(wrapper: Any, original: Method, value: Any) -> Any:
    """It has no guard on the environment, and would call a cached function anew in each call. It
    may take an array's values for constants, and forgets a deque's `maxlen`."""
    if isinstance(value, np.ndarray) or (isinstance(value, deque) and value.maxlen is not None):
        _break_graph()
    if type(value) is OrderedDict and len(value) > 1:
        _guard_order(wrapper, value)
    if value is os.environ or value is os.getenv:
        live = vars(os.environ)["_data"]
        seen = live.copy()
        _guard(wrapper.tx, lambda: live == seen)
    if type(value) is _CACHED and _package_of(value) not in _CACHES_ARE_PURE:
        wrapper.install_guards(guards.GuardBuilder.ID_MATCH)
        return functions.SkipFunctionVariable(value, source=wrapper.source)
    return original(wrapper, value)


def _guard_order(wrapper: Any, value: OrderedDict[Any, Any]) -> None:
    """Dynamo reads the order of the dict underneath, which `move_to_end` does not change."""
    if (order := list(value)) != list(dict.keys(value)):
        _break_graph()
    wrapper.tx.output.guard_on_key_order.add(wrapper.source)
    _guard(wrapper.tx, lambda: list(value) == order)


def _load_attr(translator: Any, original: Method, *args: Any) -> Any:
    """Older versions drop this change to an `OrderedDict`."""
    if translator.current_instruction.argval == "move_to_end":
        _break_graph()
    return original(translator, *args)


def _getattr(variable: Any, original: Method, translator: Any, name: str) -> Any:
    is_class = isinstance(variable, user_defined.UserDefinedClassVariable)
    kind = variable.value if is_class else type(variable.value)
    if not (name.startswith("__") or _package_of(kind) in ("torch", "builtins")):
        _guard_lookup(translator, kind, name)
    return original(variable, translator, name)


def _call_module(variable: Any, original: Method, translator: Any, *args: Any) -> Any:
    for name in ("forward", "__call__"):
        _guard_lookup(translator, type(variable.value), name)
    return original(variable, translator, *args)


def _package_of(value: Any) -> str:
    return str(value.__module__).partition(".")[0]


def _guard_lookup(translator: Any, kind: type, name: str) -> None:
    """An attribute or a method may be replaced on its class, or hidden by one on a subclass."""
    guarded = vars(translator.output).setdefault("_tsengine_guarded", set())
    tables = [vars(one) for one in kind.__mro__]
    found = next((n for n, table in enumerate(tables) if name in table), None)
    if found is None or (kind, name) in guarded:
        return
    guarded.add((kind, name))
    before, table = tables[:found], tables[found]
    seen = table[name]
    code = seen.__code__ if isinstance(seen, FunctionType) else None

    def is_unchanged() -> bool:
        for earlier in before:
            if name in earlier:
                return False
        return table.get(name, _ABSENT) is seen and (code is None or seen.__code__ is code)

    _guard(translator, is_unchanged)


class _Conditions(list[Callable[[], bool]]):
    @property
    def hold(self) -> bool:
        return all(map(operator.call, self))


def _guard(translator: Any, test: Callable[[], bool]) -> None:
    """Adds a condition to the guards of the graph that is being traced."""
    if (conditions := vars(translator.output).get("_tsengine_conditions")) is None:
        conditions = translator.output._tsengine_conditions = _Conditions()
        name = translator.output.install_global_by_id("__tsengine", conditions)
        hold = source.AttrSource(source.GlobalSource(name), "hold")
        guards.install_guard(hold.make_guard(guards.GuardBuilder.CONSTANT_MATCH))
    conditions.append(test)
