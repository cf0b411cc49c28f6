"""A rollout as a plain loop over an `Oracle`. It carries a state by rereading the whole history."""

import math
from itertools import product

import torch
from torch.nn import functional as F

from tests.oracle.network import Oracle


def _split(key, branch):
    """SplitMix64."""
    z = (key + (branch + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def _normals(seed, origin, path, count):
    key = _split(_split(_split(seed, 0), origin), path)
    for bits in (_split(key, draw) for draw in range(count)):
        radius, angle = ((part + 0.5) / 2**23 for part in (bits >> 41, bits % 2**23))
        yield math.sqrt(-2 * math.log(radius)) * math.sin(math.pi * (angle - 0.5))


def feed_back(oracle, forecast, past, known, steps, adjust=lambda y, step: y):
    """[batch, steps, targets]. `forecast` maps the timeline so far to its next steps."""
    timeline, pending = past, []
    for step in range(steps):
        if not pending:
            future = past.new_zeros(len(past), oracle.future_steps, past.shape[2])
            future[..., oracle.known] = known[:, step : step + oracle.future_steps]
            y = forecast(timeline, future)
            pending = list((y if y.dim() == 2 else y[:, -1]).split(len(oracle.targets), 1))
        newest = timeline[:, -1].clone()
        newest[:, oracle.targets] = adjust(pending.pop(0), step)
        newest[:, oracle.known] = known[:, step]
        timeline = torch.cat([timeline, newest[:, None]], 1)
    return timeline[:, past.shape[1] :, oracle.targets]


def rollout(
    network,
    history,
    steps,
    *,
    state="window",
    offsets=None,
    origins=None,
    model_index=None,
    ensemble=False,
    future=None,
    paths=None,
    noise=None,
    seed=None,
    quantiles=None,
    bounds=(None, None),
    feedback="value",
):
    """As `tsengine.rollout`, for options that have all their axes."""
    oracle, weights = Oracle(network), network.weights
    series = history if offsets is None else history.split(offsets.diff().tolist())
    axes = [len(series), len(weights) if ensemble else None]
    axes += [None if origins is None else origins.shape[1], paths]
    rows, models, pasts, known, draws = [], [], [], [], []
    for row, member, slot, path in product(*(range(size or 1) for size in axes)):
        own = series[row]
        origin = len(own) if origins is None else int(origins[row, slot])
        origin += len(own) * (origin < 0)
        later = own.new_zeros(steps, 0) if future is None else future[row]
        rows.append(row)
        models.append(member if ensemble else row if model_index is None else int(model_index[row]))
        pasts.append(own[:origin] if state == "carry" else own[origin - oracle.window : origin])
        known.append(torch.cat([own[origin:, oracle.known], later])[: len(later)])
        if paths:
            draws.append([*_normals(int(seed[row]), origin, path, steps * len(oracle.targets))])

    longest, models = max(map(len, pasts)), torch.tensor(models)
    lead = torch.tensor([longest - len(past) for past in pasts])
    padded = torch.stack([F.pad(past, (0, 0, longest - len(past), 0)) for past in pasts])
    errors = padded.new_tensor(draws).view(len(rows), steps, -1) if paths else None

    def forecast(timeline, future):
        if state == "window":
            return choose(oracle(torch.cat([timeline[:, -longest:], future], 1), weights, models))
        each, length = torch.arange(len(rows)), timeline.shape[1]
        from_start = timeline[each[:, None], (lead[:, None] + torch.arange(length)) % length]
        y = oracle(from_start, weights, models, newest := length - 1 - lead)
        return choose(y if y.dim() == 2 else y[each, newest])

    def choose(y):
        if feedback == "value":
            return y
        best, classes = y.argmax(-1), len(oracle.targets)
        return (best[..., None] if classes == 1 else F.one_hot(best, classes)).to(y)

    def adjust(y, step):
        y = y + noise[rows] * errors[:, step] if paths else y
        for bound, clamp in zip(bounds, (torch.clamp_min, torch.clamp_max), strict=True):
            if bound is not None:
                y = clamp(y, bound[rows] if torch.is_tensor(bound) else bound)
        return y

    result = feed_back(oracle, forecast, padded, torch.stack(known), steps, adjust)
    result = result.unflatten(0, [size for size in axes if size])
    if quantiles:
        return result.quantile(result.new_tensor(quantiles), dim=-3).movedim(0, -3)
    return result
