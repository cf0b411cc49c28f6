"""Gives a graph the layers that a person would have written. No weight changes."""

from dataclasses import replace

import numpy as np

from tsengine.importers.graph.editor import Editor
from tsengine.importers.graph.loops import merge_loops
from tsengine.importers.graph.nodes import Ids, Node, NodeGraph
from tsengine.layers import LSTM, Activate, Add, AvgPool, Conv1d, Dense, Multiply
from tsengine.layers.activate import ACTIVATIONS


def simplify(graph: NodeGraph, output: Ids) -> Ids:
    """The ids of `output` afterwards."""
    editor = Editor(graph, output)
    merge_loops(editor)
    for rewrite in (_absorb_bias, _recognise_silu, _absorb_activation, _absorb_pool):
        for node in editor.nodes:
            if editor.readers[node]:
                rewrite(editor, node)
    for node in reversed(editor.nodes):
        if editor.readers[node]:
            _drop_unread_steps(editor, node)
    return editor.output


def _absorb_bias(editor: Editor, node: Node) -> None:
    """`x @ weight + bias` is one `Dense`."""
    if not isinstance(node.layer, Add):
        return
    for x, term in (node.operands, node.operands[::-1]):
        dense = editor.private_source(node, x)
        if dense is None or dense.layer != Dense(1, bias=False).with_options(units=dense.width):
            continue
        stored = all(source.name is not None for source in editor.graph.nodes_in(term))
        fits = stored and term.shape == (1, dense.width) and editor.graph.is_whole(x)
        if fits and (bias := editor.graph.block(term[0])):
            dense.layer, dense.weights = Dense(dense.width), dense.weights | {"bias": bias}
            editor.replace(node, x)
            return


def _recognise_silu(editor: Editor, node: Node) -> None:
    """`x * sigmoid(x)`."""
    if not isinstance(node.layer, Multiply):
        return
    for x, y in (node.operands, node.operands[::-1]):
        gate = editor.private_source(node, y)
        is_sigmoid = gate and gate.layer == Activate("sigmoid") and editor.graph.is_whole(y)
        if gate and is_sigmoid and np.array_equal(gate.operands[0], x):
            node.layer = Activate("silu")
            editor.set_operands(node, [x])
            editor.set_operands(gate, [])
            return


def _absorb_activation(editor: Editor, node: Node) -> None:
    layer = node.layer
    if not (isinstance(layer, Activate) and layer.activation in ACTIVATIONS):
        return
    source = editor.private_source(node, node.operands[0])
    if source is None or layer != Activate(layer.activation):  # they have only the usual slope
        return
    if isinstance(source.layer, Dense | Conv1d) and source.layer.activation is None:
        source.layer = source.layer.with_options(activation=layer.activation)
        editor.replace(node, node.operands[0])


def _absorb_pool(editor: Editor, node: Node) -> None:
    layer = node.layer
    if not (isinstance(layer, AvgPool) and layer == AvgPool(layer.size)):
        return
    (x,) = node.operands
    conv = editor.private_source(node, x)
    if (
        conv
        and isinstance(conv.layer, Conv1d)
        and conv.layer.pool == 1
        and editor.graph.is_whole(x)
    ):
        conv.layer, conv.steps = replace(conv.layer, pool=layer.size), node.steps
        editor.replace(node, conv.ids)


def _drop_unread_steps(editor: Editor, node: Node) -> None:
    """So `Last` comes before a head, and a TCN's chomp shortens its convolution's padding."""
    layer, read = node.layer, editor.steps_read(node)
    if layer is None or len(read) == node.steps:
        return
    if layer.per_step:
        editor.redirect(node, node.ids - read.start * node.width)
        kept = slice(read.start, read.stop)
        editor.set_operands(node, [x[kept] if len(x) > 1 else x for x in node.operands])
        node.steps = len(read)
    elif isinstance(layer, LSTM) and read.stop < node.steps:
        node.layer, node.steps = replace(layer, return_cell=False), node.steps - 1
    elif isinstance(layer, Conv1d):
        before, after = layer.pads
        if (dropped := (node.steps - read.stop) * layer.output_stride) <= after:
            node.layer, node.steps = replace(layer, padding=(before, after - dropped)), read.stop
