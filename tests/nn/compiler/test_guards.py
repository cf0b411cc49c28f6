"""Python state of any kind may change after a call. Some of these Dynamo misses by default."""

import pytest
import torch

import tsengine as te

PREAMBLE = """
import collections, contextvars, dataclasses, functools, os, threading, types
import numpy as np
import torch

class Settings:
    gain, table = 1.0, {"gain": 1.0}
    @classmethod
    def get(cls): return cls.gain
    @staticmethod
    def function(): return 1.0

class Derived(Settings): pass

@dataclasses.dataclass
class Options:
    gain: float = 1.0

def default(gain=1.0, *, other=1.0): return gain * other
def counter():
    gain = 1.0
    def get(): return gain
    def put(value):
        nonlocal gain
        gain = value
    return get, put

@functools.lru_cache
def cached(): return GAIN

get, put = counter()
GAIN, LIST, SET, ARRAY, QUEUE = 1.0, [1.0], {1}, np.ones(1), collections.deque([1.0])
TENSOR, LOCAL, VARIABLE = torch.ones(()), threading.local(), contextvars.ContextVar("", default=1.0)
SCALAR, LAST = np.ones(()), collections.deque([3.0], maxlen=1)
ORDERED = collections.OrderedDict(a=1.0, b=2.0)
MODULE = types.ModuleType("elsewhere")
MODULE.gain = LOCAL.gain = 1.0

class Child(torch.nn.Module):
    def forward(self, x): return -x

class Model(torch.nn.Module):
    gain = 1.0
    def __init__(self):
        super().__init__()
        self.dense, self.options, self.settings = torch.nn.Linear(2, 2), Options(), Derived()
        self.scalar, self.array, self.loose = np.float64(1), np.ones(1), torch.ones(())
        self.partial, self.empty = functools.partial(default, other=1.0), torch.nn.ModuleList()
        self.child = Child()
    def method(self): return 1.0
    @property
    def computed(self): return self.options.gain
    def forward(self, x):
        return self.dense(x) * ({})
"""

#: What `forward` multiplies by, and a change to it.
CASES = {
    "type(self).gain": "Model.gain = 2.0",
    "self.__class__.gain": "Model.gain = 2.0",
    "self.gain": "model.gain = 2.0",
    "Settings.gain": "Settings.gain = 2.0",
    "Derived.gain": "Derived.gain = 2.0",
    "Derived.get()": "Settings.gain = 2.0",
    "Settings.table['gain']": "Settings.table['gain'] = 2.0",
    "Settings.function()": "Settings.function = staticmethod(lambda: 2.0)",
    "self.settings.gain": "Derived.gain = 2.0",
    "self.settings.get()": "Settings.gain = 2.0",
    "self.method()": "Model.method = lambda self: 2.0",
    "self.method() + 0": "model.method = lambda: 2.0",
    "self.child(x)": "Child.forward = lambda self, x: x",
    "self.child(x) + 0": "Child.forward.__code__ = (lambda self, x: x).__code__",
    "self.child(x) + 1": "Child.__call__ = lambda self, x: x",
    "self.training + 1": "model.eval()",
    "self.computed + 0": "Model.computed = property(lambda self: 2.0)",
    "self.computed": "model.options.gain = 2.0",
    "getattr(self, 'late', 1)": "model.late = 2.0",
    "1 + hasattr(self.options, 'late')": "model.options.late = 2.0",
    "1 + hasattr(Settings, 'late')": "Settings.late = 2.0",
    "1 + len(self.empty)": "model.empty.append(torch.nn.Tanh())",
    "len(list(self.parameters()))": "model.late = torch.nn.Parameter(torch.ones(1))",
    "self.dense(x)": "model.dense.bias = None",
    "self.dense(x) + 0": "model.dense.__class__ = Child",
    "self.scalar": "model.scalar = np.float64(2)",
    "float(self.array[0])": "model.array[0] = 2",
    "torch.from_numpy(ARRAY).float()": "ARRAY[0] = 2",
    "torch.tensor(LIST)": "LIST[0] = 2.0",
    "self.loose": "model.loose.fill_(2)",
    "TENSOR.item()": "TENSOR.fill_(2)",
    "len(SET)": "SET.add(2)",
    "QUEUE[-1]": "QUEUE.append(2.0)",
    "float(SCALAR)": "SCALAR[...] = 2",
    "ORDERED[next(iter(ORDERED))]": "ORDERED.move_to_end('a')",
    "LAST.append(GAIN) or LAST[0]": "GAIN = 2.0",
    "default()": "default.__defaults__ = (2.0,)",
    "default() + 0": "default.__kwdefaults__['other'] = 2.0",
    "self.partial()": "model.partial.keywords['other'] = 2.0",
    "get()": "put(2.0)",
    "cached() + GAIN": "GAIN = 2.0",
    "MODULE.gain": "MODULE.gain = 2.0",
    "LOCAL.gain": "LOCAL.gain = 2.0",
    "VARIABLE.get()": "VARIABLE.set(2.0)",
    "1 + ('TSENGINE_TEST' in os.environ)": "os.environ['TSENGINE_TEST'] = '1'",
    "float(os.getenv('TSENGINE_TEST', 1))": "os.environ['TSENGINE_TEST'] = '2'",
    "1 + torch.is_inference_mode_enabled()": "mode = torch.inference_mode",
    "torch.ones(2).dtype.itemsize": "torch.set_default_dtype(torch.float64)",
}


@pytest.mark.parametrize("factor", CASES)
@pytest.mark.filterwarnings("ignore:tsengine fuses nothing")
def test_a_change_is_followed(forced, monkeypatch, request, factor):
    monkeypatch.setenv("TSENGINE_TEST", "")
    monkeypatch.delenv("TSENGINE_TEST")
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    scope = {"__name__": "forecaster", "mode": torch.no_grad}
    exec(PREAMBLE.replace("({})", f"({factor})"), scope)
    scope["model"] = module = scope["Model"]()
    fast, x, results = te.accelerate(module, None), torch.randn(3, 2), []
    for change in ("", CASES[factor]):
        exec(change, scope)
        with scope["mode"]():
            results.append(fast(x))
            torch.testing.assert_close(results[-1], module(x))
    assert not results[0].equal(results[1].float())
