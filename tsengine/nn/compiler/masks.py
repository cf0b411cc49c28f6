"""Masks as inputs of a region. Dropout's are nodes of their own, which read nothing."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import cast

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional

from tsengine.nn.compiler.value import Value
from tsengine.ops.dropout import dropout_mask, dropout_masks


def fill_where_positive(x: Tensor, mask: Tensor, number: float) -> Tensor:
    return x.masked_fill(mask > 0, number)


@dataclass(frozen=True, eq=False)
class Mask:
    value: Value
    p: float

    __name__ = "mask"

    def __call__(self) -> Tensor:
        if self.value.device.type == "cpu":
            return dropout_mask(self.value.empty(), self.p)
        return functional.dropout(self.value.empty().fill_(1), self.p)


class Masks:
    """Several in one draw, which costs hardly more than a small one."""

    __name__ = "masks"

    def __init__(self, nodes: Sequence[Node]) -> None:
        masks = [cast(Mask, node.target) for node in nodes]
        values = [mask.value for mask in masks]
        self._p, self._dtype = masks[0].p, values[0].dtype
        self._sizes = [math.prod(value.shape) for value in values]
        *starts, self._total = accumulate(self._sizes, initial=0)
        self._views = [(x.shape, x.strides, at) for x, at in zip(values, starts, strict=True)]

    def __call__(self) -> list[Tensor]:
        like = torch.empty(self._total, dtype=self._dtype, device="cpu")
        flat = dropout_masks(like, self._sizes, self._p)
        return [flat.as_strided(*view) for view in self._views]


def runs_of_masks(nodes: Sequence[Node], random: Collection[Node]) -> dict[Node, list[Node]]:
    """By its first node, each run of like masks on the CPU with no other draw between them."""

    def kind(node: Node) -> object:
        if isinstance(mask := node.target, Mask) and mask.value.device.type == "cpu":
            return mask.p, mask.value.dtype
        return node

    runs = (list(run) for _, run in groupby((x for x in nodes if x in random), kind))
    return {run[0]: run for run in runs if len(run) > 1}
