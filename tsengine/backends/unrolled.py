"""The gradient of a rollout in one call, on a backend whose backward kernel slides the window."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from tsengine.backends.base import Backend, Batch, RolloutCall
from tsengine.backends.memory import require_tensor_memory
from tsengine.backends.reference.indexing import replace_channels
from tsengine.backends.reference.rollout import Sequences, known_inputs

# At the peak: the windows, their int64 indices, the trajectory, and its gradient.
_COPIES = 5


def can_unroll(call: RolloutCall, backend: Backend) -> bool:
    """The kernel feeds back its output as it is, and carries no state."""
    unchanged = call.noise is call.low is call.high is None and not call.argmax
    return backend.unrolls and unchanged and not call.carry


def backward(call: RolloutCall, backend: Backend, dforecasts: Tensor) -> None:
    """Adds to the `grad` of the call's tensors that require one."""
    graph, passes = call.graph, -(-call.steps // call.advance)
    slid = (passes - 1) * call.advance
    count = dforecasts.numel() // (call.steps * len(graph.targets))
    size = (count, graph.input.steps + slid + call.advance, graph.input.width)
    require_tensor_memory("the windows and their copies", (_COPIES, *size), dforecasts)

    sequences = Sequences(call)
    x = _trajectory(call, sequences, slid + graph.future_steps)
    dy = dforecasts.reshape(count, -1)
    dy = pad(dy, (0, passes * graph.output.width - dy.shape[1])).view(count, passes, -1)
    batch = Batch(graph, x.detach(), call.weights.detach(), sequences.model)
    batch.x_requires_grad = x.requires_grad
    dx, dweights = backend.backward(batch, dy)
    if call.weights.requires_grad:
        call.weights.grad = dweights
    if x.requires_grad:
        x.backward(dx)


def _trajectory(call: RolloutCall, sequences: Sequences, steps: int) -> Tensor:
    """Each window, and so many `steps` after it, in which the kernel fills in the targets."""
    graph = call.graph
    window = sequences.history_from(sequences.origin - graph.window, graph.window)
    if not steps:
        return window
    after = window[:, -1:].expand(-1, steps, -1)  # past-only channels stay
    after = replace_channels(
        after, graph.targets, after.new_zeros(*after.shape[:2], len(graph.targets))
    )
    if graph.known:
        after = replace_channels(after, graph.known, known_inputs(call, sequences, range(steps)))
    return torch.cat([window, after], dim=1)
