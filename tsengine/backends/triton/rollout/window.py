"""A rollout's window, and the forecasts that enter it. They leave together, a span at a time."""

import triton.language as tl

from tsengine.backends.triton.drivers.views import View, store_steps
from tsengine.backends.triton.language import Constant, constant, device, updated
from tsengine.backends.triton.layers.graph import reads_registers
from tsengine.backends.triton.rollout.feedback import Feedback
from tsengine.backends.triton.tile import Layout, Slot, Tile
from tsengine.backends.triton.tile.rows import row
from tsengine.layers import Graph

_SPAN_IN_SCRATCH = 32  # a cache line of float32 forecasts for each sequence
_SPAN_IN_REGISTERS = 8  # a sector of one
_CHANNELS_IN_REGISTERS = 4


@constant
class Window(Constant):
    feedback: Feedback
    x: Slot  # the graph's input
    first: int  # the step of the buffer at which a history starts
    history: Slot  # where its last values go
    forecasts: Slot
    later: Slot  # the end of the buffer, which in time moves to its start

    def start_span(self, tile: Tile, done: tl.tensor) -> Tile:
        raise NotImplementedError

    def append(self, tile: Tile, part: Tile, forecast: tl.tensor, known: tl.tensor) -> Tile:
        """`part` is the tile at this step. Nothing else of it lasts to the next."""
        raise NotImplementedError

    def flush(self, tile: Tile, out: View, starts: tl.tensor, count: tl.tensor) -> None:
        """Stores the span's forecasts."""
        raise NotImplementedError


def window_for(graph: Graph, layout: Layout, streams: bool) -> Window:
    (steps, channels, _), window = graph.input, graph.window
    if streams or channels > _CHANNELS_IN_REGISTERS or not reads_registers(graph, layout.tiling):
        buffer = layout.lasting(steps + _SPAN_IN_SCRATCH, channels)
        forecasts = buffer.view(window, steps=_SPAN_IN_SCRATCH)
        slots = buffer.view(steps=window), forecasts, buffer.view(_SPAN_IN_SCRATCH, steps=steps)
        return Sliding(Feedback.of(graph, buffer), buffer.sliding(steps), 0, *slots)
    first = max(0, _SPAN_IN_REGISTERS - window)
    buffer = layout.in_registers(first + steps, channels)
    forecasts = buffer.view(first + window - _SPAN_IN_REGISTERS, steps=_SPAN_IN_REGISTERS)
    slots = buffer.view(first, steps=window), forecasts, buffer.view(1, steps=buffer.steps - 1)
    return Shifting(Feedback.of(graph, buffer), buffer.view(first, steps=steps), first, *slots)


@constant
class Sliding(Window):
    """In scratch. Each forecast is written just after the window, which slides over it, and moves
    back after a span. A streaming graph first fills its ring buffers, from windows that start
    before the buffer does: it reads only their newest steps."""

    @device
    def start_span(self, tile: Tile, done: tl.tensor) -> Tile:
        if done > 0:
            self.feedback.window_buffer.copy_from(tile, self.later)
        return tile

    @device
    def append(self, tile: Tile, part: Tile, forecast: tl.tensor, known: tl.tensor) -> Tile:
        self.feedback.append(part, self.history.steps + part.position.start, forecast, known)
        return tile

    @device
    def flush(self, tile: Tile, out: View, starts: tl.tensor, count: tl.tensor) -> None:
        targets: tl.constexpr = self.feedback.targets
        rows = tl.arange(0, targets.padded)
        for first in range(0, count, self.forecasts.block):
            steps = first + tl.arange(0, self.forecasts.block)
            pointers, _ = self.forecasts.block_at(tile, steps, targets.at(rows))
            wanted = (steps < count)[:, None, None] & (rows < targets.size)[None, :, None]
            store_steps(tile, out, starts, steps, tl.load(pointers, wanted), wanted, False)


@constant
class Shifting(Window):
    """In registers, where each value moves one place on for each forecast."""

    @device
    def start_span(self, tile: Tile, done: tl.tensor) -> Tile:
        return tile

    @device
    def append(self, tile: Tile, part: Tile, forecast: tl.tensor, known: tl.tensor) -> Tile:
        part = self.feedback.window_buffer.copy_from(part, self.later)
        part = self.feedback.append(part, self.first + self.history.steps - 1, forecast, known)
        return updated(tile, registers=part.registers)

    @device
    def flush(self, tile: Tile, out: View, starts: tl.tensor, count: tl.tensor) -> None:
        targets: tl.constexpr = self.feedback.targets
        span: tl.constexpr = self.forecasts.steps
        steps, rows = tl.arange(0, span)[:, None, None], tl.arange(0, targets.padded)[None, :, None]
        values = tl.full((span, targets.padded, self.x.tiling.lanes), 0, self.x.tiling.dtype)
        for step in tl.static_range(span):
            for target in tl.static_range(len(targets.entries)):
                forecast = row(self.forecasts.read(tile, step), targets.entries[target])
                values = tl.where((steps == step) & (rows == target), forecast[None, :, :], values)
        wanted = (steps >= span - count) & (rows < targets.size)
        out = updated(out, data=out.data + (count - span) * out.step)
        store_steps(tile, out, starts, tl.arange(0, span), values, wanted, False)
