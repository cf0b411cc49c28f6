"""A user's own `Network` as the model: what it must be like, and how it can be used."""

from dataclasses import replace

from tsengine.data import Table
from tsengine.engine import Network
from tsengine.errors import InputError, option
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.intervals.conformal import Calibration
from tsengine.forecast.models.network_config import TrainConfig
from tsengine.forecast.models.neural import NeuralMember
from tsengine.forecast.settings import ForecasterSettings


def check_network(network: Network, settings: ForecasterSettings, table: Table) -> None:
    roles = ("target", *["future"] * len(table.inputs))
    if network.roles != roles or table.static:
        raise InputError(
            f"a network of your own must have the roles {list(roles)}: the target, then each of "
            f"{option('inputs')}, and no {option('static')}. This one has {network.roles}"
        )
    if network.untrained:
        return
    if (settings.members or 1) != len(network):
        raise InputError(
            f"the network holds {len(network)} trained model(s), which have no ids to join series "
            f"by: pass {option('members', len(network))} to average them, or use tsengine.rollout"
        )
    for name in ("per_series", "steps", "point"):
        if getattr(settings, name) and not settings.retrain:
            raise InputError(
                f"{option(name)} applies to a trained network only with {option('retrain', True)}"
            )


def with_model_per_series(model: FittedModel, network: Network, labels: list[str]) -> FittedModel:
    """`model`, fitted with `network[0]`, changed to forecast series `labels[i]` by `network[i]`."""
    [ensemble] = model.ensembles
    [member] = ensemble.members
    assert isinstance(member, NeuralMember)
    one_copy = TrainConfig(copies=1, steps=0, batch_size=0, lr=0)
    member = replace(member, train_config=one_copy, network=network)
    calibration = Calibration.none(model.periods.h)
    ensemble = replace(ensemble, members=[member], calibration=calibration, labels=labels)
    return replace(model, ensembles=[ensemble])


def has_fast_path(model: FittedModel) -> bool:
    """Whether each series' forecast is the output of a single pretrained network."""
    members = [member for ensemble in model.ensembles for member in ensemble.members]
    return (
        len(members) == 1
        and isinstance(member := members[0], NeuralMember)
        and member.pretrained
        and member.copies == 1
    )
