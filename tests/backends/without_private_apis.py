"""Prints a digest of many results, with some of torch's private names hidden from tsengine.

    python -m tests.backends.without_private_apis nothing|functions|everything

A rename in torch would update torch's own uses. So a name is hidden by who asks for it.
"""

import builtins
import hashlib
import json
import sys
import types
import warnings
from collections import OrderedDict

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def asked_by_tsengine():
    return sys._getframe(2).f_globals["__name__"].startswith("tsengine")


def hiding(method, is_hidden=is_private):
    def lookup(self, name):
        if is_hidden(name) and asked_by_tsengine():
            raise AttributeError(name)
        return method(self, name)

    return lookup


def hide_functions(keep=lambda name: False):
    class Hiding(types.ModuleType):
        __getattribute__ = hiding(
            types.ModuleType.__getattribute__, lambda name: is_private(name) and not keep(name)
        )

    for name, module in list(sys.modules.items()):
        if name.split(".")[0] == "torch" and type(module) is types.ModuleType:
            module.__class__ = Hiding
    torch.__getattr__ = lambda name, old=torch.__getattr__: (
        object().missing if is_private(name) and name in vars(torch) else old(name)
    )
    for kind in (type(torch.ops.aten), type(torch.ops.aten.relu.default)):
        kind.__getattribute__ = hiding(kind.__getattribute__)
    type(torch.ops.aten).__getattr__ = hiding(type(torch.ops.aten).__getattr__)

    def guarded_import(name, globals=None, locals=None, fromlist=(), level=0, real=__import__):
        private = any(map(is_private, [*name.split("."), *(fromlist or ())]))
        by_statement = not isinstance(fromlist, list)  # torch's C++ imports pass a list
        if private and by_statement and name.startswith("torch") and asked_by_tsengine():
            raise ImportError(name)
        return real(name, globals, locals, fromlist, level)

    builtins.__import__ = guarded_import


def hide_module_fields():
    examples = (nn.GRU(1, 1), nn.Conv1d(1, 1, 1))
    fields = {name for module in examples for name in dir(module) if is_private(name)}
    fields -= {"_apply", "_weights_have_changed"}  # overrides, which only torch calls
    nn.Module.__getattribute__ = hiding(object.__getattribute__, fields.__contains__)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Sequential(
            nn.Conv1d(1, 3, 3, padding="same"), nn.ReLU(True), nn.AvgPool1d(2)
        )
        self.gru, self.head = nn.GRU(3, 4, batch_first=True), nn.Linear(4, 1)

    def forward(self, x):
        return self.head(self.gru(self.conv(x.mT).mT)[0][:, -1])


def results():
    import tsengine as te
    from tests.nn.witness import assert_same
    from tsengine.backends.torch_private import assert_async, tree_map

    torch.manual_seed(0)
    model, x = Model().double(), torch.randn(64, 6, 1, dtype=torch.float64, requires_grad=True)
    network = te.from_torch(model, x.detach())
    forecasts = te.rollout(network, x, 3, paths=2, noise=0.1, bounds=(0, None))
    inputs, _ = te.ops.windows(x[..., 0], 2)
    loss = forecasts.sum() + inputs.mul_(2).sum() + network(x).sum()
    tensors = [network.weights, forecasts, *torch.autograd.grad(loss, [x, network.weights])]
    with torch.no_grad():
        tensors.append(te.rollout(network, x, 3))
    fit = te.train(network, torch.rand(4, 20, dtype=torch.float64), epochs=2)
    tensors.append(fit.network.weights)

    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        network(forward_ad.make_dual(x.detach(), x.detach()))
    with pytest.raises(RuntimeError):  # and does not return a tangent of zeros
        torch.func.jvp(lambda x: te.ops.windows(x, 2)[0], (x[..., 0],), (x[..., 0],))
    for container in ([1], OrderedDict(hook=1)):
        assert type(tree_map(float, container)) is type(container)
    assert_async(torch.tensor(True), "holds")
    with pytest.raises((RuntimeError, IndexError)):
        assert_async(torch.tensor(False), "fails")

    fast, gru = te.accelerate(model, x), te.nn.GRU(1, 4).double()
    plain_gru = nn.GRU(1, 4).double()
    plain_gru.load_state_dict(gru.state_dict())
    with te.backend("cpu"):
        kernels = assert_same(fast, model, x) + assert_same(gru, plain_gru, x)
        assert te.explain(fast)
        gradient = torch.func.grad(lambda x: fast(x).sum())(x)
        torch.testing.assert_close(gradient, torch.autograd.grad(model(x).sum(), x)[0])
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x.detach(), x.detach())
            ours, theirs = (forward_ad.unpack_dual(module(dual)) for module in (fast, model))
        torch.testing.assert_close(ours.tangent, theirs.tangent)
        hook = model.head.register_forward_hook(lambda module, inputs, y: y + 1)
        assert_same(fast, model, x)
        hook.remove()
    tensors.append(fast.to_network().weights)
    digests = [hashlib.sha256(t.detach().numpy().tobytes()).hexdigest() for t in tensors]
    return {"digests": digests, "kernels": kernels}


if __name__ == "__main__":
    if sys.argv[1] == "functions":
        hide_functions(keep=lambda name: name.startswith("_global"))
    elif sys.argv[1] == "everything":
        hide_functions()
        hide_module_fields()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        report = results()
    missing = [str(one.message) for one in caught if "slower path" in str(one.message)]
    print(json.dumps(report | {"missing": missing}))
