from tsengine.layers.base import Layer, layer


@layer
class Detach(Layer):
    """Its input, without a gradient, as `Tensor.detach`.

    >>> x = torch.tensor([[1.5, -0.25]], requires_grad=True)
    >>> y = te.Network(2, [Detach()])(x)
    >>> y.tolist(), torch.autograd.grad(y.sum(), x)[0].tolist()
    ([[[1.5], [-0.25]]], [[0.0, 0.0]])
    """

    per_step = True
