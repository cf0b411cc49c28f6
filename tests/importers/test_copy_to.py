"""From a module to a network, through training, and back."""

import copy
import json

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import tsengine as te
from tests.importers.convolutional import hooked_weight_norm
from tests.importers.forecasters import Custom, gru, parameter, trained_norm
from tsengine.engine import files


def forward(m, x):
    x = m.norm(m.conv((x * m.gain).mT)).relu().mT
    return m.fc(m.twice(m.twice(m.rnn(x)[0][:, -1]).tanh()))


def forecaster(wrap=lambda conv: conv):
    parts = {"conv": wrap(nn.Conv1d(1, 3, 2)), "norm": trained_norm(3), "rnn": gru(3)}
    module = Custom(forward, twice=nn.Linear(4, 4), fc=nn.Linear(4, 1), gain=parameter(1), **parts)
    return module.eval()


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(5, 6, 1)


def trained(network):
    return te.train(network, torch.rand(len(network), 30), epochs=2).network


@pytest.mark.parametrize("wrap", [lambda c: c, hooked_weight_norm, parametrizations.weight_norm])
def test_trained_weights_go_into_another_instance(x, wrap):
    module, other = forecaster(wrap), forecaster(wrap)
    network = trained(te.from_torch(module, x))
    assert not network(x).allclose(module(x))
    network.copy_to(other)
    torch.testing.assert_close(other(x), network(x))


def test_frozen_parameters_and_buffers_stay(x):
    module = forecaster()
    module.rnn.requires_grad_(False)
    module.fc.bias.requires_grad_(False)
    before = copy.deepcopy(module.state_dict())
    trained(te.from_torch(module, x)).copy_to(module)
    changed = {name for name, value in module.state_dict().items() if not value.equal(before[name])}
    assert changed == {name for name, p in module.named_parameters() if p.requires_grad}


def test_a_module_that_is_frozen_as_a_whole_is_trained(x):
    module = te.models.SalesRNN()
    expected = te.from_torch(module, x).spec
    network = te.from_torch(module.requires_grad_(False), x)
    assert network.spec == expected
    network = trained(network)
    network.copy_to(module)
    torch.testing.assert_close(module(x), network(x))
    assert not any(p.requires_grad for p in module.parameters())


def test_a_module_made_in_inference_mode(x):
    with torch.inference_mode():
        module = forecaster()
    network = trained(te.from_torch(module, x))
    network.copy_to(module)
    with torch.inference_mode():
        torch.testing.assert_close(module(x), network(x))


def with_other(function, make):
    """A module that also reads the tensor `other`, which is `make(its first layer)`."""
    first = nn.Linear(6, 6)
    module = Custom(
        lambda m, x: m.fc(function(m.first(x[..., 0]), m.other)), first=first, fc=nn.Linear(6, 1)
    )
    module.other = make(first)
    return module


def assert_refused(network, module, names):
    before = copy.deepcopy(module.state_dict())
    with pytest.raises(te.InputError, match=f"the values of {names} built in"):
        network.copy_to(module)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (lambda x, order: x[:, order], lambda _: nn.Buffer(torch.randperm(6))),
        (lambda x, levels: x * (levels > 0), lambda _: nn.Buffer(torch.randn(6))),
        (lambda x, w: x @ (2 * w), lambda _: nn.Buffer(torch.randn(6, 6))),
        (lambda x, gain: x * gain.item(), lambda _: nn.Parameter(torch.randn(1))),
        (torch.matmul, lambda _: torch.randn(6, 6)),
    ],
)
def test_an_instance_must_have_the_values_that_are_built_in(x, tmp_path, function, make):
    module = with_other(function, make)
    trained(te.from_torch(module, x)).save(tmp_path / "net")
    network = te.load(tmp_path / "net")
    assert_refused(network, with_other(function, make), "other")
    network.copy_to(module)
    torch.testing.assert_close(module(x), network(x))


@pytest.mark.parametrize(
    ("function", "make", "names"),
    [
        (lambda x, g: x * g * g.item(), lambda _: nn.Parameter(torch.ones(1)), "other"),
        (torch.matmul, lambda first: first.weight.t(), "first.weight"),
        (torch.matmul, lambda first: nn.Parameter(first.weight.t()), "first.weight, other"),
    ],
)
def test_training_must_leave_the_values_that_are_built_in(x, function, make, names):
    module = with_other(function, make)
    assert_refused(trained(te.from_torch(module, x)), module, names)


def test_parameters_may_lie_side_by_side_in_one_storage(x):
    module = forecaster()
    row = nn.utils.parameters_to_vector(module.parameters()).detach()
    nn.utils.vector_to_parameters(row, module.parameters())
    network = trained(te.from_torch(module, x))
    network.copy_to(module)
    torch.testing.assert_close(module(x), network(x))


def test_one_model_of_a_fleet_after_a_stack_and_a_file(x, tmp_path):
    module = forecaster()
    network = te.from_torch(module, x, scaler=(0.5, 2.0))
    fresh = network.repeat(2)
    fresh[0].copy_to(module)
    assert module.gain == 1
    te.stack([network, trained(fresh)]).save(tmp_path / "fleet")
    fleet = te.load(tmp_path / "fleet")
    with pytest.raises(te.InputError, match="copy_to needs a single model, got 3"):
        fleet.copy_to(module)
    fleet[2].copy_to(module)
    torch.testing.assert_close(module((x - 0.5) / 2) * 2 + 0.5, fleet[2](x))


def test_complex_weights(x):
    def filtered(m, x):
        return torch.fft.irfft(m.fc(torch.fft.rfft(x[..., 0])))

    module = Custom(filtered, fc=nn.Linear(4, 3, dtype=torch.cfloat))
    network = trained(te.from_torch(module, x))
    network.copy_to(module)
    torch.testing.assert_close(module(x), network(x))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: setattr(m, "fc", nn.Linear(4, 2)), r"its fc.bias is \[2\], not \[1\]"),
        (lambda m: delattr(m, "gain"), "it has no gain"),
        (lambda m: setattr(m, "more", nn.PReLU()), "it has a further more.weight"),
    ],
)
def test_a_wrong_model_is_left_as_it_is(x, change, message):
    network, other = te.from_torch(forecaster(), x), forecaster()
    change(other)
    before = copy.deepcopy(other.state_dict())
    with pytest.raises(te.InputError, match=f"not the model that was imported: .*{message}"):
        network.copy_to(other)
    torch.testing.assert_close(other.state_dict(), before, rtol=0, atol=0)


def test_a_computed_weight_cannot_go_back(x):
    module = forecaster(lambda conv: prune.l1_unstructured(conv, "weight", 2))
    with pytest.raises(te.InputError, match=r"computes a weight from conv\.weight_orig"):
        te.from_torch(module, x).copy_to(module)


def test_only_an_import_can_go_back(x):
    module = nn.Linear(6, 1)
    network = te.from_torch(module, x[..., 0])
    built = te.Network(6, network.layers)
    for other in (built, te.stack([network, built])[0]):
        with pytest.raises(te.InputError, match="needs a network from from_torch"):
            other.copy_to(module)
    with pytest.raises(TypeError, match=r"imported from a torch\.nn\.Module, got OrderedDict"):
        network.copy_to(module.state_dict())


@pytest.mark.parametrize(
    "damage",
    [
        {"pieces": [[0, "weight", 0, [99], [1]]]},
        {"pieces": [[0, "missing", 0, [6], [1]]]},
        {"weight_norms": {"weight": ["bias", [0]]}},
        {"shapes": None},
    ],
)
def test_a_damaged_record(x, tmp_path, damage):
    network, path = te.from_torch(nn.Linear(6, 1), x[..., 0]), tmp_path / "net"
    spec = json.loads(network.spec) | {"origin": vars(network.origin) | damage}
    files.write(path, "network", json.dumps(spec), {"weights": network.weights.detach()})
    with pytest.raises(te.InputError, match="damaged: not a record of an imported model"):
        te.load(path)
