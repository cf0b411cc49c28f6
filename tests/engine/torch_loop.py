"""Training as people write it, on `torch.optim`: the oracle for every trainer."""

from itertools import count, islice

import torch
from torch.nn import functional
from torch.optim import lr_scheduler

from tests.oracle.network import Oracle
from tests.oracle.rollout import feed_back
from tsengine.backends.reference.shuffle import epoch_key, shuffled


def loss_function(loss="mse", delta=1.0, quantile=0.5, reduction="mean"):
    def pinball(y, target, level):
        losses = level * (target - y).relu() + (1 - level) * (y - target).relu()
        return losses.mean() if reduction == "mean" else losses.sum()

    def on_present_targets(y, target):
        present = ~target.isnan()
        if loss == "cross_entropy":
            scores, classes = y.reshape(*target.shape, -1)[present], target[present].long()
            return functional.cross_entropy(scores, classes, reduction=reduction)
        y, target = y.reshape(target.shape)[present], target[present]
        if loss == "huber":
            return functional.huber_loss(y, target, reduction=reduction, delta=delta)
        if loss == "pinball":
            return pinball(y, target, y.new_tensor(quantile).expand(present.shape)[present])
        function = {"mse": functional.mse_loss, "mae": functional.l1_loss}[loss]
        return function(y, target, reduction=reduction)

    return on_present_targets


def batches(examples, batch_size, shuffle, seed):
    for epoch in count():
        order = torch.arange(examples)
        if shuffle:
            key = epoch_key(torch.tensor(seed), 0 if shuffle == "once" else epoch)
            order = shuffled(key, torch.tensor(examples), order)
        yield from order.split(batch_size or examples)


def unrolled(oracle, weights, x, steps):
    """`x` holds the window and then the steps after it, of which only known inputs are read."""
    window = oracle.window

    def forecast(timeline, future):
        return oracle(torch.cat([timeline[:, -window:], future], 1), weights)

    return feed_back(oracle, forecast, x[:, :window], x[:, window:, oracle.known], steps)


def torch_loop(
    network,
    x,
    y,
    *,
    steps,
    batch_size=128,
    shuffle=True,
    seed=0,
    unroll=None,
    optimizer="adam",
    lr=1e-3,
    schedule="constant",
    clip=None,
    **options,
):
    """One model on rows. Returns its weights, and each step's mean loss."""
    of_loss = {
        name: options.pop(name)
        for name in ("loss", "delta", "quantile", "reduction")
        if name in options
    }
    criterion, oracle = loss_function(**of_loss), Oracle(network)
    initial, trainable = network.weights.detach(), oracle.trainable
    free = initial[:, trainable].requires_grad_()
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[optimizer]
    stepper = kind([free], lr=lr, **options)
    scheduler = None
    if schedule == "cosine":
        scheduler = lr_scheduler.CosineAnnealingLR(stepper, steps)
    elif schedule == "one_cycle":
        scheduler = lr_scheduler.OneCycleLR(stepper, lr, steps, cycle_momentum=False)

    losses = []
    for rows in islice(batches(len(x), batch_size, shuffle, seed), steps):
        weights = initial.masked_scatter(trainable, free)
        output = unrolled(oracle, weights, x[rows], unroll) if unroll else oracle(x[rows], weights)
        loss, present = criterion(output, y[rows]), int((~y[rows].isnan()).sum())
        stepper.zero_grad()
        if present:
            (loss + 0 * free.sum()).backward()  # the loss may depend on no weight
        if clip:
            torch.nn.utils.clip_grad_norm_([free], clip)
        stepper.step()
        if scheduler and len(losses) + 1 < steps:
            scheduler.step()
        losses.append(loss.detach() / (present if of_loss.get("reduction") == "sum" else 1))
    return initial.masked_scatter(trainable, free.detach()), torch.stack(losses)[None]


def assert_follows(fit, expected):
    for got, wanted in zip((fit.network.weights.detach(), fit.losses), expected, strict=True):
        torch.testing.assert_close(got, wanted, rtol=1e-9, atol=1e-9, equal_nan=True)
