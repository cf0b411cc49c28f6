"""Gives recurrences and pooled convolutions the kernels of `te.nn`, which take any length."""

from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.nn import functional

from tsengine.nn import conv, recurrent
from tsengine.nn.compiler.fx_graphs import name_of
from tsengine.nn.eligibility import weights_fit
from tsengine.ops import conv_relu_pool

RECURRENCES = ("rnn_tanh", "rnn_relu", "gru", "lstm")


class KernelCall(ABC):
    """Stands for torch's ops, and runs those wherever the rule on sizes prefers them."""

    __name__: str

    @abstractmethod
    def takes(self, *args: Any) -> bool:
        """Whether the kernel answers this call."""


class Recurrence(KernelCall):
    def __init__(self, name: str) -> None:
        self.__name__, self._op = name, getattr(torch, name)

    def takes(self, x: Tensor, hx: Any, weights: list[Tensor], *options: Any) -> bool:
        module = _settings(self.__name__, weights[0].shape[1], weights[1].shape[1], *options)
        projects = len(weights) != len(module.all_weights) * (4 if module.bias else 2)
        drops = module.training and module.dropout > 0 and module.num_layers > 1
        if projects or (drops and x.is_cuda):  # cuDNN draws its masks in a way of its own
            return False
        return module.takes(x, hx) and weights_fit(weights, x)

    def __call__(self, x: Tensor, hx: Any, weights: list[Tensor], *options: Any) -> Any:
        if not self.takes(x, hx, weights, *options):
            return self._op(x, hx, weights, *options)
        module = _settings(self.__name__, weights[0].shape[1], weights[1].shape[1], *options)
        y, state = module.run(x, hx, weights)
        return (y, *state) if self.__name__ == "lstm" else (y, state)


@lru_cache(maxsize=256)
def _settings(
    name: str,
    inputs: int,
    units: int,
    bias: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> recurrent.KernelRecurrence:
    """A module without values, which knows the kernels' rules for these settings."""
    kind: Any = {"gru": recurrent.GRU, "lstm": recurrent.LSTM}.get(name, recurrent.RNN)
    options = {"bias": bias, "bidirectional": bidirectional, "batch_first": batch_first}
    extra = {"nonlinearity": "relu"} if name == "rnn_relu" else {}
    module: recurrent.KernelRecurrence = kind(
        inputs, units, layers, device="meta", **options, **extra
    )
    module.dropout, module.training = dropout, train
    return module


class PooledConvolution(KernelCall):
    __name__ = "conv_relu_pool"

    def __init__(self, filters: int, channels: int, kernel: int, padding: int, pool: int) -> None:
        self._module = conv.ConvReLUPool(
            channels, filters, kernel, padding=padding, pool=pool, device="meta"
        )
        self._padding, self._pool = padding, pool

    def takes(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
        return self._module.takes(x, weight, bias)

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.takes(x, weight, bias):
            return conv_relu_pool(x, weight, bias, self._padding, self._pool)
        y = functional.conv1d(x, weight, bias, padding=self._padding)
        return functional.avg_pool1d(y.relu(), self._pool)


def use_kernels(graph: Graph) -> None:
    """In a graph from Dynamo."""
    for node in list(graph.nodes):
        if node.op == "call_function" and is_plain_recurrence(node):
            node.target = Recurrence(name_of(node))
        elif node.target is functional.avg_pool1d:
            _fuse_pool(graph, node)


def is_plain_recurrence(node: Node) -> bool:
    """As a module calls it on sequences that are not packed."""
    if (name := name_of(node)) not in RECURRENCES or node.target is not getattr(torch, name):
        return False
    return len(node.args) == 9 and all(isinstance(x, int | float) for x in node.args[3:])


def _fuse_pool(graph: Graph, pool: Node) -> None:
    """For the calls that `nn.Conv1d`, `nn.ReLU` and `nn.AvgPool1d` make, one after another."""
    relu: Any = pool.args[0] if len(pool.args) == 6 else None
    convolution: Any = pool.prev.prev
    if relu is not pool.prev or name_of(relu) != "relu" or relu.all_input_nodes != [convolution]:
        return
    if convolution.target is not torch.conv1d or len(convolution.args) != 7:
        return
    x, weight, bias, stride, padding, dilation, groups = convolution.args
    filters, channels, kernel = sizes = weight.meta["example_value"].shape
    size: Any = pool.args[1]
    if padding == "same" and kernel % 2:
        padding = (kernel // 2,)
    plain = (stride, dilation, groups) == ((1,), (1,), 1) and pool.args[2:5] == (size, (0,), False)
    if not plain or len(relu.users) + len(convolution.users) != 2:
        return
    if all(type(n) is int for n in (*sizes, *padding, *size)):
        pool.target = PooledConvolution(filters, channels, kernel, padding[0], size[0])
        pool.args = (x, weight, bias)
        graph.erase_node(relu)
        graph.erase_node(convolution)
