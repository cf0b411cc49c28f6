"""Random forecasters: scalings, a graph of blocks, and a head."""

import warnings

import torch

import tsengine as te
from tests.graphs import blocks
from tests.graphs.sketch import Sketch
from tsengine import layers


def random_network(rng, carry=False, smooth=False, normalize=True, family=None):
    """A float64 network that can be rolled out. `Sketch` explains `carry` and `smooth`, and a
    `family` lists the blocks to draw from."""
    family = family or rng.choice([blocks.WINDOWED] * 3 + [blocks.STREAMED] * 2 + [blocks.FOLDED])
    family = blocks.CARRIED if carry else family
    window = rng.randint(12, 32) if family is blocks.STREAMED else rng.randint(1, 12)
    roles = ["target", *rng.choices(["target", "future", "past"], k=rng.randint(0, 3))]
    rng.shuffle(roles)
    future_steps = rng.choice([0, 1, 2, 5]) if "future" in roles and not carry else 0
    g = Sketch(rng, window, roles, future_steps, carry, smooth)

    inverses = _scalings(g, normalize and not (carry or smooth) and window > 2)
    for _ in range(rng.randint(1, 2) if family is blocks.FOLDED else rng.randint(2, 5)):
        g.trunk.append(rng.choice(family)(g, g.trunk[-1] if g.chance(0.8) else g.pick(*g.trunk)))
    y = _head(g, roles.count("target") * g.pick(1, 1, 2, 5))
    g.chain(y, *inverses)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "pooling discards")
        options = {"roles": roles, "future_steps": future_steps, "seed": rng.getrandbits(31)}
        return te.Network(window, g.layers, dtype=torch.float64, **options).requires_grad_(False)


def _scalings(g, normalize):
    """Returns their inverses."""
    (window, channels, _), inverses = g.shape("input"), []
    if g.chance(0.4):
        center, scale = ([low + g.rng.random() for _ in range(channels)] for low in (0, 0.5))
        g.add(layers.Scale(center, scale))
        inverses.insert(0, layers.Unscale())
    if normalize and g.chance(0.3):
        g.add(layers.Normalize(g.pick(None, g.rng.randint(1, window))))
        inverses.insert(0, layers.Denormalize())
    return inverses


def _head(g, outputs):
    """It joins some of the branches, and leaves others unused."""
    y, ends = g.trunk[-1], [x for x in g.trunk[1:-1] if g.chance(0.3)]
    ends += ["future"] * (g.shape("future").steps > 0 and g.chance(0.9))
    if ends or g.chance(0.8):
        y, *others = (x if g.shape(x).flat else blocks.summary(g, x) for x in (y, *ends))
        y = g.add(layers.Concatenate(), y, *others) if others else y
    if g.chance(0.4):
        y = g.pick(*blocks.PER_STEP)(g, blocks.dense(g, y) if g.shape(y).width > 40 else y)
    selects = g.shape(y).width >= outputs and g.chance(0.15)
    y = g.add(layers.Slice(-outputs, axis="width") if selects else layers.Dense(outputs), y)
    if g.shape(y).flat and not g.carry:
        skips = [layers.LinearSkip(), layers.Skip(g.rng.randint(1, g.shape("input").steps))]
        y = g.chain(y, *(skip for skip in skips if g.chance(0.25)))
    return y
