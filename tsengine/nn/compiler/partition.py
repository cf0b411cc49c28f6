"""Groups the nodes that can be fused into as few regions as their order allows.

Each node gets the earliest phase after all that it depends on. torch runs the even phases, and each
odd phase is one region. So an op that stays in torch delays only what reads its result.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence

from torch.fx import Node

from tsengine.nn.compiler.fx_graphs import outputs_of
from tsengine.nn.compiler.recording import Recording


def phases(recording: Recording, fusable: Collection[Node]) -> list[list[Node]]:
    phase = dict.fromkeys(recording.inputs, 0)
    earliest = latest = last_draw = 0
    last_write: dict[Node, int] = defaultdict(int)  # by the owner of the memory
    last_use: dict[Node, int] = defaultdict(int)
    exposed = recording.differentiated.intersection(recording.graph.output_node().all_input_nodes)
    network_of, network_in = _networks(recording), dict[int, Node]()
    for node in recording.nodes:
        read, written = node.all_input_nodes, recording.writes.get(node, set())
        memory = [recording.owners[x] for x in read if x in recording.owners]
        after = [earliest, *map(phase.__getitem__, read), *map(last_write.__getitem__, memory)]
        after += [last_use[owner] for owner in written]
        after += [last_draw] * (node in recording.random)
        # The caller may hook a result, or ask for its gradient: so no region reads its own.
        if node in recording.differentiated:
            after += [phase[x] + phase[x] % 2 for x in exposed.intersection(read)]
        # Any two inputs may share their memory, so nothing moves past a write to one.
        is_barrier = any(owner.op == "placeholder" for owner in written)
        first = max(after + [latest] * is_barrier)
        if node not in fusable or (phase[read[0]] % 2 == 0 and _takes_a_part(recording, node)):
            phase[node] = first + first % 2
        elif read[0] not in recording.values:  # a part of a tuple
            phase[node] = phase[read[0]]
        else:
            phase[node] = first | 1
            while (own := network_of.get(node)) and network_in.setdefault(phase[node], own) != own:
                phase[node] += 2
        latest = max(latest, phase[node])
        earliest = phase[node] if is_barrier else earliest
        last_draw = phase[node] if node in recording.random else last_draw
        last_write |= dict.fromkeys(written, phase[node])
        last_use |= {owner: max(last_use[owner], phase[node]) for owner in memory}
    groups: list[list[Node]] = [[] for _ in range(latest + 1)]
    for node in recording.nodes:
        groups[phase[node]].append(node)
    return groups


def _networks(recording: Recording) -> dict[Node, Node]:
    """The connected components of the autograd graph, without the inputs. Each may have a backward
    pass of its own, which frees what a region has saved, so two never share a region."""
    parents: dict[Node, Node] = {}

    def root(node: Node) -> Node:
        while parents[node] is not node:
            node = parents[node]
        return node

    linked = {*recording.differentiated, *recording.writes}
    for node in filter(linked.__contains__, recording.nodes):
        if recording.owners.get(node, node).op != "placeholder":
            roots = [root(x) for x in node.all_input_nodes if x in parents] or [node]
            parents |= dict.fromkeys((node, *roots), roots[0])
    return {node: root(node) for node in parents}


def _takes_a_part(recording: Recording, node: Node) -> bool:
    """Whether it is a view that leads to the only part of a tensor that is read, as in
    `y[:, -1]`. A region then need not be given the rest."""
    source = node.all_input_nodes[0]
    if not (recording.is_view(node) and source in recording.values and len(source.users) == 1):
        return False
    before, after = (math.prod(recording.values[x].shape) for x in (source, node))
    return after < before or any(_takes_a_part(recording, user) for user in node.users)


def results_of(recording: Recording, region: Sequence[Node]) -> list[Node]:
    """What a region must return. Values that share their memory must go on doing so: it returns
    that memory's owner, and torch makes the views again."""
    needed: dict[Node, list[Node]] = defaultdict(list)
    for node in outputs_of(region):
        needed[recording.owners[node]].append(node)
    return [
        views[0] if len(views) == 1 and not recording.values[views[0]].overlaps else owner
        for owner, views in needed.items()
        if owner in region
    ]
