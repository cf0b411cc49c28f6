"""Turns a Python loop over time steps back into layers that run on all of them."""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from tsengine.importers.graph.editor import Editor
from tsengine.importers.graph.nodes import Ids, Node, positions
from tsengine.layers.recurrent import Recurrent


def merge_loops(editor: Editor) -> None:
    """Merges the nodes that apply one layer, with the same weights, to other steps of the same
    nodes. Earlier nodes go first, so a loop's body is merged layer by layer."""
    alike: dict[Hashable, list[Node]] = defaultdict(list)
    candidates = list(filter(_runs_on_one_step, editor.nodes))
    for node in candidates:
        alike[node.layer, *node.weights.items()].append(node)
    for node in candidates:
        others = alike[node.layer, *node.weights.items()]
        others.remove(node)
        if not node.operands:  # it has been merged
            continue
        if isinstance(node.layer, Recurrent):
            _merge_cells(editor, node, set(others))
        else:
            same = [other for other in others if editor.sources[other] == editor.sources[node]]
            _merge_steps(editor, node, same)


def _runs_on_one_step(node: Node) -> bool:
    if node.layer is None or not node.reads_input:
        return False
    fits = node.layer.per_step or isinstance(node.layer, Recurrent)
    return fits and all(len(x) == 1 for x in node.operands)


def _same_columns(editor: Editor, a: Ids, b: Ids) -> bool:
    """Whether the operands differ in nothing but the steps that they are taken from."""

    def first_step(ids: Ids) -> Ids:
        columns: Ids = editor.graph.look_up(ids, lambda node, at: at % node.width)
        return ids - positions(ids) + columns

    return a.shape == b.shape and np.array_equal(first_step(a), first_step(b))


def _merge_steps(editor: Editor, first: Node, others: list[Node]) -> None:
    def fits(node: Node) -> bool:
        pairs = zip(first.operands, node.operands, strict=True)
        return all(_same_columns(editor, a, b) for a, b in pairs)

    members = [first, *filter(fits, others)]
    if len(members) == 1:
        return
    members.sort(key=lambda node: [x[0, 0] for x in node.operands])
    stacked = [np.concatenate(xs) for xs in zip(*(n.operands for n in members), strict=True)]
    operands = [x[:1] if (x == x[0]).all() else x for x in stacked]
    if (steps := max(map(len, operands))) == 1:
        return
    first.steps = steps
    rows = dict(zip(members, first.ids, strict=True))
    editor.redirect(first, rows.pop(first))
    editor.set_operands(first, operands)
    for node, row in rows.items():
        editor.replace(node, row)


def _merge_cells(editor: Editor, first: Node, others: set[Node]) -> None:
    """A cell that goes on from the state of the one before is its next step."""

    def continues(cell: Node, last: Node) -> bool:
        x, *state = cell.operands
        return (
            bool(state)
            and np.array_equal(np.concatenate(state), last.ids)
            and editor.steps_read(last, without=cell).stop <= 1  # only a final c is an output
            and _same_columns(editor, x, first.operands[0])
        )

    cells = [first]
    while following := [n for n in editor.readers[cells[-1]] & others if continues(n, cells[-1])]:
        cells.append(min(following, key=lambda node: node.number))
    x, rows = np.concatenate([cell.operands[0] for cell in cells]), first.steps
    first.steps += len(cells) - 1
    editor.set_operands(first, [x, *first.operands[1:]])
    ids = first.ids
    for step, cell in reversed(list(enumerate(cells))[1:]):
        editor.replace(cell, ids[step : step + rows])
