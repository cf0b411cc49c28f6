"""A torch module as a `Network`."""

from collections.abc import Sequence

from torch import Tensor, nn

from tsengine.engine import Network
from tsengine.importers.assembly import assemble
from tsengine.importers.layout import Layout
from tsengine.importers.scalers import Scaler
from tsengine.importers.torch_reader import read
from tsengine.layers.architecture import Role


def from_torch(
    module: nn.Module,
    example: Tensor,
    *,
    layout: Layout | None = None,
    scaler: Scaler | None = None,
    target_scaler: Scaler | None = None,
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
        target_scaler: What its targets were scaled with, if not with their columns of `scaler`.
        roles: For each channel "target", "future" or "past", where not all are targets.

    Raises:
        UnsupportedModel: The engine's layers cannot compute what the module does.
    """
    reading = read(module, example, layout)
    return assemble(reading, scaler, target_scaler, roles).to(example.device)
