"""Dynamo's settings for this backend, which hold only while it traces a frame for this backend.

torch gives a backend no way to choose them. So this wraps the call that traces a frame, and leaves
that call as it was for any other backend. Only this package uses Dynamo's private names.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any
from unittest import mock

import torch
from torch import nn
from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy
from torch._dynamo import config, convert_frame, exc, types, utils
from torch._dynamo.backends.registry import register_backend
from torch.fx import GraphModule, Node
from torch.utils._device import DeviceContext

from tsengine.backends.torch_private import is_plain_eager
from tsengine.nn.compiler.dynamo import exactness
from tsengine.nn.compiler.modules import is_plain_recurrence
from tsengine.nn.compiler.outcome import POSTPONED, Outcome
from tsengine.nn.compiler.session import Session, is_late
from tsengine.nn.methods import tensors_in

_LEAST_RECOMPILE_LIMIT = 16  # training, evaluation and no_grad, at a few sizes each
#: Dynamo unrolls loops, and takes a few milliseconds for each op.
MOST_OPS = 1200
_TOO_LONG = f"it has more than {MOST_OPS:,} ops, which would take too long to trace"
_SETTINGS = {"allow_rnn": True, "record_runtime_overhead": False, **exactness.SETTINGS}

_session: ContextVar[Session] = ContextVar("the compile that Dynamo is tracing for")


class _TooLong(BaseException):
    """Not an `Exception`, which Dynamo would take for the model's."""


def session_of(graph: GraphModule) -> Session:
    session = _session.get(None) or Session()
    reason: Any = getattr(graph, "compile_subgraph_reason", None)
    session.has_one_segment &= not getattr(reason, "graph_break", True)
    return session


def install(backend: Callable[..., Any]) -> None:
    """Raises `AttributeError` if this version of Dynamo lacks something that is to be replaced."""
    for owner, name, _ in _replacements(MOST_OPS):
        getattr(owner, name)
    for name in ("optimize_ddp", *_SETTINGS):
        getattr(config, name)
    if "tsengine" not in torch.compiler.list_backends(()):  # a checkout that is not installed
        register_backend(backend, "tsengine")
    for converter in (convert_frame.ConvertFrame, convert_frame.ConvertFrameAssert):
        converter.__call__ = _scoped(converter.__call__, backend)  # type: ignore[method-assign]
    skipper: Any = convert_frame.CatchErrorsWrapper
    skipper.__call__ = _on_each_frame(skipper.__call__, backend)


def _on_each_frame(skip_or_convert: Callable[..., Any], backend: Callable[..., Any]) -> Any:
    """Dynamo starts on no function of torch's. A large module that is called from a function
    which Dynamo has left, as for a graph break in a loop, would then never be fused.

    Under `DistributedDataParallel`, Dynamo would cut up the graph and put another backend first.
    """
    kinds = (nn.RNN, nn.GRU, nn.LSTM, nn.TransformerEncoderLayer, nn.TransformerDecoderLayer)
    codes = {kind.forward.__code__ for kind in kinds}

    @wraps(skip_or_convert)
    def call(self: Any, frame: Any, cache_entry: Any, frame_state: Any) -> Any:
        if _backend_of(self) is not backend:
            return skip_or_convert(self, frame, cache_entry, frame_state)
        with convert_frame.compile_lock, config.patch(optimize_ddp=False):
            if frame.f_code not in codes or not is_plain_eager():
                return skip_or_convert(self, frame, cache_entry, frame_state)
            return self._torchdynamo_orig_backend(frame, cache_entry, self.hooks, frame_state)

    return call


def _scoped(convert: Callable[..., Any], backend: Callable[..., Any]) -> Any:
    @wraps(convert)
    def call(self: Any, frame: Any, *args: Any, **kwargs: Any) -> Any:
        run = partial(convert, self, frame, *args, **kwargs)
        if _session.get(None) is not None or _backend_of(self) is not backend:
            return run()
        session = vars(self).setdefault("_tsengine_session", Session())
        if isinstance(self, convert_frame.ConvertFrameAssert):  # with fullgraph=True
            with _tracing(session, budget=float("inf")):
                return run()
        return _convert_or_skip(run, frame, session)

    return call


def _backend_of(converter: Any) -> Any:
    while inner := getattr(converter, "_torchdynamo_orig_backend", None):
        converter = inner
    return getattr(converter, "compiler_fn", converter)


def _convert_or_skip(convert: Callable[[], Any], frame: Any, session: Session) -> Any:
    """A frame that cannot be traced runs in torch, which also raises the model's own errors."""
    tensors = tensors_in(dict(frame.f_locals))
    key = (frame.f_code, *[(x.shape, x.dtype) for x in tensors if not x.is_nested])
    if key not in session.given_up and not is_late() and not _in_function_mode():
        try:
            with _tracing(session, MOST_OPS):
                return convert()
        except _TooLong:
            reason = _TOO_LONG
        except exc.BackendCompilerFailed:
            raise
        except Exception as error:
            reason = f"Dynamo cannot trace it: {str(error).partition(chr(10))[0]}"
        session.given_up[key] = Outcome.in_torch(reason)
    session.note(session.given_up.get(key, POSTPONED))
    skip = _FrameExecStrategy(_FrameAction.SKIP, _FrameAction.SKIP)
    return types.ConvertFrameReturn(skip, apply_to_code=False)


def _in_function_mode() -> bool:
    """Dynamo would trace the mode into the graph, which then runs under it once more. That does no
    harm only for the mode that sets the default device."""
    modes = torch.overrides._get_current_function_mode_stack()
    return not all(isinstance(mode, DeviceContext) for mode in modes)


@contextmanager
def _tracing(session: Session, budget: float) -> Iterator[None]:
    """Dynamo holds its lock meanwhile, so no other thread traces."""
    limit = max(config.recompile_limit, _LEAST_RECOMPILE_LIMIT)
    with ExitStack() as stack:
        stack.callback(_session.reset, _session.set(session))
        stack.enter_context(config.patch({"recompile_limit": limit, **_SETTINGS}))
        for replacement in _replacements(budget):
            stack.enter_context(mock.patch.object(*replacement))
        yield


def _replacements(budget: float) -> list[exactness.Replacement]:
    return [
        (utils, "run_node", partial(_run_node, utils.run_node, budget)),
        # They speak of graph breaks, which are harmless, and of errors that torch then raises.
        (utils, "warn_once", lambda *args, **kwargs: None),
        (logging.getLogger("torch._dynamo.variables.tensor"), "disabled", True),
        (logging.getLogger("torch._subclasses.fake_tensor"), "disabled", True),
        *exactness.replacements(),
    ]


def _run_node(
    run: Callable[..., Any], budget: float, tracer: Any, node: Node, args: Any, *others: Any
) -> Any:
    """Dynamo runs each op on fake tensors, and a recurrence step by step. One step will do."""
    if len(node.graph.nodes) - len(node.graph.find_nodes(op="placeholder", sort=False)) > budget:
        raise _TooLong
    exactness.keep_errors_in_place(tracer, node)
    if not (node.op == "call_function" and is_plain_recurrence(node)):
        return run(tracer, node, args, *others)
    x, time = args[0], int(args[-1])
    y, *states = run(tracer, node, (x.narrow(time, 0, 1), *args[1:]), *others)
    y = y.transpose(0, time).repeat(x.shape[time], 1, 1).transpose(0, time)
    return y, *states


@contextmanager
def keeping_defaults() -> Iterator[None]:
    """The first `torch.compile` of a process turns off the checks of distributions' arguments."""
    distribution = torch.distributions.Distribution
    validates = distribution._validate_args
    yield
    distribution.set_default_validate_args(validates)
