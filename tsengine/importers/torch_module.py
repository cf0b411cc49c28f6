"""A torch module as a `Network`."""

from collections.abc import Sequence

from torch import Tensor, nn

from tsengine.engine import Network
from tsengine.importers.layout import Layout
from tsengine.importers.reader import read
from tsengine.importers.reading import Reading
from tsengine.importers.refusal import UnsupportedModel
from tsengine.importers.scalers import Scaler, as_scale
from tsengine.layers import Unscale
from tsengine.layers.architecture import Role


def from_torch(
    module: nn.Module,
    example: Tensor,
    *,
    layout: Layout | None = None,
    scaler: Scaler | None = None,
    roles: Sequence[Role] | None = None,
) -> Network:
    """A network with a copy of the module's weights, which computes what it does in evaluation
    mode. The network takes [batch, window, channels], whatever the module takes.

    Args:
        example: A batch as the module takes it.
        layout: The example's axes, of Batch, Time and Channel: "BTC", "BCT", "TBC", "BT" or "BC".
            By default the batch comes first, and a 2-D example is a window.
        scaler: What the module's inputs and targets were scaled with: a fitted scikit-learn scaler,
            or a pair (center, scale). The network then works in the original units.
        roles: For each channel "target", "future" or "past", where not all are targets.

    Raises:
        UnsupportedModel: The engine's layers cannot compute what the module does.
    """
    reading = read(module, example, layout)
    window, channels, _ = reading.chain.input
    layers = [stage.layer for stage in reading.chain.stages]
    if scaler is not None:
        layers = [as_scale(scaler, channels), *layers, Unscale()]
    network = Network(window, layers, channels=channels, roles=roles, dtype=reading.dtype)
    _check_targets(reading, network.architecture.chain.targets)
    weights = network.weights.detach()
    first = weights.shape[1] - reading.chain.parameter_count  # the scaler's come before
    weights[:, first:] = reading.weights(like=weights)
    return network.to(example.device)


def _check_targets(reading: Reading, targets: tuple[int, ...]) -> None:
    """The module's result means what a rollout will take it to mean."""
    if reading.chain.targets not in ((), targets):
        raise ValueError(
            f"the module adds channels {list(reading.chain.targets)} of its input to its forecast, "
            f"but the targets are {list(targets)}: pass roles= with 'target' for just those it adds"
        )
    axes = [size for size in reading.output.shape if size > 1]
    if targets and reading.chain.output.flat and len(axes) > 1:
        time_last = reading.layout == "BCT" and axes[0] == len(targets)
        if time_last or axes[-1] != len(targets):
            raise UnsupportedModel(
                f"the module gives {axes} values for each sequence, which a rollout would misread: "
                f"a forecast of several steps must be [batch, steps, {len(targets)} targets]"
            )
