"""A tile of examples: forward, the loss and backward, through a rollout if it is unrolled."""

from typing import NamedTuple

import triton.language as tl

from tsengine.backends.triton.drivers.views import View, copy_in
from tsengine.backends.triton.language import Constant, coalesced, constant, device, updated
from tsengine.backends.triton.layers.graph import DeviceGraph
from tsengine.backends.triton.rollout.feedback import Feedback
from tsengine.backends.triton.tile import Slot, Tile
from tsengine.backends.triton.tile.context import no_hoist, with_window
from tsengine.backends.triton.training.losses import Loss


class TrainData(NamedTuple):
    inputs: View
    targets: View
    columns: tl.tensor  # in a step of the targets
    fed_back: tl.tensor  # the steps of the inputs that follow the window
    parameter: tl.tensor  # of the loss


@constant
class Unrolling(Constant):
    """As in a rollout, forecasts are written after the window, which slides over them."""

    feedback: Feedback
    ahead: Slot  # the graph's output as [steps, targets]
    window: int

    @device
    def feed_back(self, tile: Tile, inputs: View, starts: tl.tensor) -> None:
        for lead in range(self.ahead.steps):
            step = tile.position.start + self.window + lead
            known = self.ahead.zeros()
            if self.feedback.known.size > 0:
                later = step + self.feedback.future_steps
                known = self.feedback.known_in(inputs, starts + later * inputs.step, True)
            self.feedback.append(tile, step, self.ahead.read(tile, lead), known)

    @device
    def backward(self, tile: Tile) -> None:
        """Adds to the output's gradient what later passes have left in the window buffer."""
        channels = self.feedback.targets.at(tl.arange(0, self.ahead.rows))
        for lead in range(self.ahead.steps):
            step = tile.position.start + self.window + lead
            dy = self.feedback.window_buffer.gradient.load_rows(tile, step, channels)
            self.ahead.add_gradient(tile, lead, dy)


@constant
class ForwardBackward(Constant):
    graph: DeviceGraph
    loss: Loss
    unrolling: Unrolling | None

    @device
    def run(
        self, tile: Tile, data: TrainData, rows: tl.tensor, with_grad: tl.constexpr
    ) -> tl.tuple:
        """The tile, and each lane's summed loss and its number of targets, in float64. With
        `with_grad`, it adds to the gradient of the weights."""
        tile = copy_in(tile, self.graph.x, data.inputs, rows * data.inputs.row)
        if self.unrolling is None:
            tile, _ = self.graph.forward(tile, self.graph.zero_state())
            tile, loss, count = self.compute_loss(tile, data, rows, 0, with_grad)
            if with_grad:
                tile, _ = self.graph.backward(tile, self.graph.zero_state())
        else:
            tile, loss, count = self.unroll(tile, data, rows, with_grad)
        return tile, loss, count

    @device
    def unroll(
        self, tile: Tile, data: TrainData, rows: tl.tensor, with_grad: tl.constexpr
    ) -> tl.tuple:
        """Forward through all passes, then backward, where each pass runs forward once more."""
        unrolling: tl.constexpr = self.unrolling
        advance: tl.constexpr = unrolling.ahead.steps
        last = data.fed_back // advance
        loss, count = tl.full(rows.shape, 0, tl.float64), tl.full(rows.shape, 0, tl.float64)
        if with_grad:
            unrolling.feedback.window_buffer.gradient.clear(tile)
        for iteration in tl.range(2 * last + 1 if with_grad else last + 1, disable_licm=True):
            number = tl.minimum(iteration, 2 * last - iteration)
            part = with_window(no_hoist(tile, iteration), number * advance, tile.position.steps)
            part, _ = self.graph.forward(part, self.graph.zero_state())
            if iteration < last:
                unrolling.feed_back(part, data.inputs, rows * data.inputs.row)
            if not with_grad or iteration >= last:
                skip = number * self.loss.width
                part, more, present = self.compute_loss(part, data, rows, skip, with_grad)
                loss, count = loss + more, count + present
                if with_grad:
                    if iteration > last:
                        unrolling.backward(part)
                    part, _ = self.graph.backward(part, self.graph.zero_state())
            tile = updated(tile, registers=part.registers)
        return tile, loss, count

    @device
    def compute_loss(
        self, tile: Tile, data: TrainData, rows: tl.tensor, skip: tl.tensor, with_grad: tl.constexpr
    ) -> tl.tuple:
        """The loss against the targets from column `skip` on. It sets the output's gradient."""
        y: tl.constexpr = self.graph.y
        view = data.targets
        outputs = tl.arange(0, 1 if self.loss.name == "cross_entropy" else y.rows)[:, None]
        active = tl.arange(0, y.tiling.lanes)[None, :] < tile.sequences
        wanted = (outputs < y.width) & (skip + outputs < data.columns) & active
        offsets = rows[None, :] * view.row + (skip + outputs) * view.column
        loss, count = tl.full(rows.shape, 0, tl.float64), tl.full(rows.shape, 0, tl.float64)
        if with_grad:
            tile = self.graph.clear_gradients(tile)
        for step in y.range(y.length(tile)):
            pointers = coalesced(view.data, offsets + step * view.step)
            targets = tl.load(pointers, wanted, float("nan"))
            losses, dy = self.loss.loss_and_grad(y.read(tile, step), targets, data.parameter)
            loss += tl.sum(losses.to(tl.float64), 0)
            count += tl.sum((targets == targets).to(tl.float64), 0)
            if with_grad:
                tile = y.add_gradient(tile, step, dy)
        return tile, loss, count
