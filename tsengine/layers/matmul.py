from tsengine.errors import InputError
from tsengine.layers.base import Layer, Restriction, Shape, Shapes, layer


@layer
class MatMul(Layer):
    """The matrix product of two inputs, as in attention: [batch, m, k] @ [batch, k, n].

    With `groups`, such as heads, the steps of both hold that many matrices in turn.

    >>> scores = [te.layers.Transpose(), MatMul(inputs=["input", -1])]
    >>> te.Network(7, scores, channels=2)(torch.zeros(32, 7, 2)).shape
    torch.Size([32, 7, 7])
    """

    groups: int = 1

    arity = (2,)

    def check_options(self) -> None:
        self._check_int("groups", 1)

    def output(self, inputs: Shapes) -> Shape:
        a, b = inputs
        if a.steps % self.groups or b.steps != self.groups * a.width:
            raise InputError(f"{self} cannot multiply {a} by {b}")
        return a._replace(width=b.width)

    def multiply_adds(self, inputs: Shapes) -> int:
        a, b = inputs
        return a.size * b.width

    def restrict(self, steps: range, inputs: Shapes) -> Restriction:
        if self.groups == 1:
            return Restriction(self, (steps, range(inputs[1].steps)), steps)
        return super().restrict(steps, inputs)
