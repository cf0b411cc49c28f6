"""Random values, fleets and rollouts. tests/graphs/ draws the networks."""

import os
from random import Random

import torch
from hypothesis import strategies as st

from tests.graphs.forecasters import random_network
from tests.graphs.sketch import WIDTHS
from tsengine.backends.passes import PASSES

BATCHES = [1, 2, 3, 5, 8, 9, 17, 24, 25, 49, 100, 200, 390]
DTYPES = [torch.float32, torch.float64]

widths = st.sampled_from(WIDTHS)
batches = st.sampled_from(BATCHES)
seeds = st.integers(0, 2**31)


def draws(name, count):
    """A generator of random numbers for each example. The last seed printed is the one that failed.

    Hypothesis would spend most examples on a few graphs. TSENGINE_DRAWS multiplies the count.
    """
    for number in range(count * int(os.environ.get("TSENGINE_DRAWS", "1"))):
        print(seed := f"{name} {number}")
        yield Random(seed)


def some_passes(rng):
    """Never all of them."""
    return rng.sample(PASSES, rng.randrange(len(PASSES)))


def fleet_of(network, models):
    """Different models, with no weight left at zero, that float32 holds exactly."""
    fleet = network.repeat(models, seed=1).requires_grad_(False)
    noise = torch.rand(fleet.weights.shape, generator=torch.Generator().manual_seed(2))
    fleet.weights.copy_((fleet.weights + 0.02 * noise).float())
    return fleet


def random_fleet(rng, network, count):
    """Weights for `count` series in one of the three ways, and their model_index."""
    models = rng.choice([1, 1, "each", 2, 7])
    if models == 1 or models == "each":
        return fleet_of(network, count if models == "each" else 1), None
    return fleet_of(network, models), torch.tensor(rng.choices(range(models), k=count))


def random_input(rng, network, count, scale=1.0):
    """Windows, and then any future steps."""
    steps = network.window + network.future_steps
    return values(rng.getrandbits(31), count, steps, network.channels, scale=scale)


def values(seed, *size, scale=1.0):
    """float64 values that float32 holds exactly."""
    return (scale * torch.randn(size, generator=torch.Generator().manual_seed(seed))).double()


def random_rollout(rng, most=40, longest=35, network=None):
    """A network, a history, up to `longest` steps, and any mix of options with counts up to `most`.

    It has no `Normalize`, which would magnify the rounding of a forecast that has levelled off.
    """
    seed = rng.getrandbits(31)
    generator = torch.Generator().manual_seed(seed)

    def one_of(*counts):
        return min(rng.choice(counts), most)

    carry = rng.random() < 0.25 and network is None
    network = random_network(rng, carry=carry, normalize=False) if network is None else network
    count, steps = one_of(1, 2, 5, 11, 40), min(rng.choice([1, 3, 7, 19, 19, 35]), longest)
    options = {"state": "carry" if carry else "window"}

    models = rng.choice([1, 1, 1, 1, 2, count, "ensemble"])
    network = fleet_of(network, 3 if models == "ensemble" else models)
    if models == "ensemble":
        options["ensemble"] = True
    elif models == 2:
        options["model_index"] = torch.randint(models, (count,), generator=generator)
    window, spare = network.window, one_of(0, 5, 40)
    if rng.random() < 0.5:
        lengths = window + torch.randint(spare + 1, (count,), generator=generator)
        options["offsets"] = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
        history = values(seed, int(lengths.sum()), network.channels)
    else:
        lengths = torch.full((count,), window + spare)
        history = values(seed, count, window + spare, network.channels)
    if rng.random() < 0.4:
        shares = torch.rand(count, one_of(1, 3, 9), generator=generator)
        origins = window + (shares * (lengths[:, None] - window + 1)).long()
        from_end = (origins < lengths[:, None]) & (shares * 100 % 1 < 0.5)
        options["origins"] = origins.where(~from_end, origins - lengths[:, None])
    if known := network.roles.count("future"):
        options["future"] = values(seed + 1, count, steps + network.future_steps, known)

    targets, outputs = network.roles.count("target"), network.architecture.outputs
    per_forecast = values(seed + 2, count, targets).abs()
    if rng.random() < 0.4:
        options["bounds"] = rng.choice([(0.0, None), (None, 0.25), (-per_forecast, 0.5)])
    if rng.random() < 0.4:
        options["paths"], options["noise"] = one_of(1, 4, 19), per_forecast
        options["seed"] = torch.randint(-(2**62), 2**62, (count,), generator=generator)
        options["quantiles"] = rng.choice([None, [0.5], [1.0, 0.1, 0.0]])
    elif outputs > 1 and targets in (1, outputs) and rng.random() < 0.3:
        options["feedback"] = "argmax"
    return network, history, steps, options
