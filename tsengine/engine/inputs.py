"""A graph's input, from what a network is called with."""

from torch import Tensor

from tsengine.backends.reference.indexing import with_future
from tsengine.errors import InputError
from tsengine.layers import Graph
from tsengine.ops import checks


def as_input(graph: Graph, x: Tensor, future: Tensor | None = None) -> Tensor:
    """`x`, and then the steps of `future`, as [batch, steps, channels].

    An axis of size one may be absent or misplaced.
    """
    checks.check_tensor("x", x)
    steps, channels, _ = graph.input
    steps = steps if future is None else graph.window
    if 1 in (steps, channels) and x.shape[1:] in ((steps * channels,), (channels, steps)):
        x = x.reshape(x.shape[0], steps, channels)
    if future is None:
        if graph.future_steps and x.shape[1:] == (graph.window, channels):
            raise InputError(
                f"the network also reads its known inputs for the {graph.future_steps} steps "
                "after the window: pass future=, or those steps as further rows of x"
            )
        return x
    checks.check_tensor("future", future)
    if not graph.future_steps:
        raise InputError("future was given, but the network reads no steps after its window")
    future = future[..., None] if future.dim() == 2 and len(graph.known) == 1 else future
    checks.check_shape("x", x, "batch", graph.window, channels)
    checks.check_shape("future", future, x.shape[0], graph.future_steps, len(graph.known))
    checks.check_same_type("future", future, "x", x)
    return with_future(x, graph.known, future)
