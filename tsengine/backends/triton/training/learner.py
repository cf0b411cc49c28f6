"""A tile of examples: forward, the loss and backward, through a rollout if it is unrolled."""

from typing import NamedTuple

import triton.language as tl

from tsengine.backends.triton.drivers.feedback import Feedback
from tsengine.backends.triton.drivers.views import View, copy_in
from tsengine.backends.triton.language import Constant, along_last, constant, device
from tsengine.backends.triton.layers.chain import Chain
from tsengine.backends.triton.tile.slot import Slot
from tsengine.backends.triton.tile.tiling import Tile, moved, pinned
from tsengine.backends.triton.training.losses import Loss


class Examples(NamedTuple):
    inputs: View
    targets: View
    columns: tl.tensor  # in a step of the targets
    fed_back: tl.tensor  # the steps of the inputs that follow the window
    setting: tl.tensor  # of the loss


@constant
class Unrolling(Constant):
    """As in a rollout, forecasts are written after the window, which slides over them."""

    feedback: Feedback
    ahead: Slot  # the chain's output as [steps, targets]
    window: int

    @device
    def feed_back(self, tile: Tile, inputs: View, starts: tl.tensor) -> None:
        for lead in range(self.ahead.steps):
            step = tile.start + self.window + lead
            known = self.ahead.zeros()
            if self.feedback.known.size > 0:
                known = self.feedback.known_in(inputs, starts + step * inputs.step, True)
            self.feedback.append(tile, step, self.ahead.load(tile, lead), known)

    @device
    def pull_back(self, tile: Tile) -> None:
        """Adds to the output's gradient what later passes have left on the timeline."""
        channels = self.feedback.targets.at(tl.arange(0, self.ahead.rows))
        for lead in range(self.ahead.steps):
            step = tile.start + self.window + lead
            dy = self.feedback.timeline.gradient.load_rows(tile, step, channels)
            self.ahead.add_gradient(tile, lead, dy)


@constant
class Learner(Constant):
    chain: Chain
    loss: Loss
    unrolling: Unrolling | None

    @device
    def run(
        self, tile: Tile, examples: Examples, rows: tl.tensor, learns: tl.constexpr
    ) -> tl.tuple:
        """Each lane's summed loss and its number of targets, in float64. If it `learns`, it adds
        to the gradient of the weights."""
        copy_in(tile, self.chain.x, examples.inputs, rows * examples.inputs.row)
        if self.unrolling is None:
            self.chain.forward(tile, self.chain.zero_state())
            loss, count = self.score(tile, examples, rows, 0, learns)
            if learns:
                self.chain.backward(tile, self.chain.zero_state())
        else:
            loss, count = self.unroll(tile, examples, rows, learns)
        return loss, count

    @device
    def unroll(
        self, tile: Tile, examples: Examples, rows: tl.tensor, learns: tl.constexpr
    ) -> tl.tuple:
        """Out to the last pass and back again, where each pass runs forward once more."""
        unrolling: tl.constexpr = self.unrolling
        last = examples.fed_back // unrolling.ahead.steps
        loss, count = tl.full(rows.shape, 0, tl.float64), tl.full(rows.shape, 0, tl.float64)
        if learns:
            unrolling.feedback.timeline.gradient.clear(tile)
        for turn in tl.range(2 * last + 1 if learns else last + 1, disable_licm=True):
            number = tl.minimum(turn, 2 * last - turn)
            part = moved(pinned(tile, turn), number * unrolling.ahead.steps, tile.steps)
            self.chain.forward(part, self.chain.zero_state())
            if turn < last:
                unrolling.feed_back(part, examples.inputs, rows * examples.inputs.row)
            if not learns or turn >= last:
                more, present = self.score(part, examples, rows, number * self.loss.width, learns)
                loss, count = loss + more, count + present
                if learns:
                    if turn > last:
                        unrolling.pull_back(part)
                    self.chain.backward(part, self.chain.zero_state())
        return loss, count

    @device
    def score(
        self,
        tile: Tile,
        examples: Examples,
        rows: tl.tensor,
        first: tl.tensor,
        learns: tl.constexpr,
    ) -> tl.tuple:
        """Against the targets from column `first` on. It starts the backward pass's gradients."""
        y: tl.constexpr = self.chain.y
        view = examples.targets
        outputs = tl.arange(0, 1 if self.loss.of_classes else y.rows)[:, None]
        wanted = (outputs < y.width) & (first + outputs < examples.columns) & tile.live[None, :]
        places = rows[None, :] * view.row + (first + outputs) * view.column
        loss, count = tl.full(rows.shape, 0, tl.float64), tl.full(rows.shape, 0, tl.float64)
        if learns:
            self.chain.gradients.clear(tile)
        for step in range(y.steps):
            pointers = along_last(view.data, places + step * view.step)
            targets = tl.load(pointers, wanted, float("nan"))
            losses, dy = self.loss.measure(y.load(tile, step), targets, examples.setting)
            loss += tl.sum(losses.to(tl.float64), 0)
            count += tl.sum((targets == targets).to(tl.float64), 0)
            if learns:
                y.add_gradient(tile, step, dy)
        return loss, count
