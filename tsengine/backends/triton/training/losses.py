"""Each loss and its gradient."""

import triton.language as tl

from tsengine.backends.triton.activations import divide, sign
from tsengine.backends.triton.language import Constant, constant, device


@constant
class Loss(Constant):
    name: str
    width: int  # of the output
    per_output: bool  # its parameter points to a quantile for each output

    @device
    def loss_and_grad(self, y: tl.tensor, targets: tl.tensor, parameter: tl.tensor) -> tl.tuple:
        """The loss at each target, and the gradient of `y`; both are zero where it is NaN.
        `parameter` is Huber's delta or the pinball's quantile, in float64."""
        if self.name == "cross_entropy":
            losses, dy = self.cross_entropy(y, targets)
        else:
            error = tl.where(targets == targets, y - targets, 0.0)
            size = tl.abs(error)
            if self.name == "mse":
                losses, dy = error * error, 2 * error
            elif self.name == "mae":
                losses, dy = size, sign(error)
            elif self.name == "huber":
                delta = parameter.to(y.dtype)
                losses = tl.where(size < delta, 0.5 * size * size, delta * (size - 0.5 * delta))
                dy = tl.where(size < delta, error, delta * sign(error))
            else:
                tl.static_assert(self.name == "pinball")
                if self.per_output:
                    outputs = tl.arange(0, y.shape[0])[:, None]
                    level = tl.load(parameter + outputs, outputs < self.width, 0.5)
                else:
                    level = parameter
                cost = tl.where(error > 0, (1 - level).to(y.dtype), level.to(y.dtype))
                losses, dy = cost * size, cost * sign(error)
        return losses, dy

    @device
    def cross_entropy(self, scores: tl.tensor, targets: tl.tensor) -> tl.tuple:
        """`targets` is [1, lanes]. A NaN that the maximum drops comes back in the sum."""
        classes = tl.arange(0, scores.shape[0])[:, None]
        scores = tl.where(classes < self.width, scores, float("-inf"))
        scores -= tl.max(scores, 0)[None, :]
        exps = tl.exp(scores)
        total = tl.sum(exps, 0)[None, :]
        chosen = ((classes.to(scores.dtype) == targets) & (classes < self.width)).to(scores.dtype)
        dy = divide(exps, total) * tl.sum(chosen, 0)[None, :] - chosen
        return tl.where(chosen > 0, tl.log(total) - scores, 0.0), dy
