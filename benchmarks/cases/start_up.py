"""Start-up time: imports and the first call in a new process."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks.cases import subprocesses
from benchmarks.cases.base import Row

_STAGES = """
def timed(name, code):
    started = time.perf_counter()
    exec(code, globals())
    figures[name] = 1e3 * (time.perf_counter() - started)

timed("import torch", "import torch")
timed("set-up", "import tsengine as te; " + {set_up!r})
timed("first call", {call!r})
timed("second call", {call!r})
"""
_NETWORK = (
    "net = te.Network(7, [te.layers.RNN(8), te.layers.Last(), te.layers.Dense(1)]); "
    "x = torch.rand(32, 40)"
)
_MODULE = "module, x = te.models.SalesRNN(), torch.rand(128, 7, 1)"
_FRAME = "import pandas; frame = pandas.DataFrame(dict(ds=range(100), y=torch.rand(100).numpy()))"
_CALLS = {
    "`te.rollout`": (_NETWORK + "; torch.set_grad_enabled(False)", "te.rollout(net, x, 7)"),
    "`te.train`": (_NETWORK, "te.train(net, x, epochs=1, progress=False)"),
    "`te.nn.GRU`, with backward": (
        "gru, x = te.nn.GRU(1, 8), torch.rand(7, 128, 1)",
        "gru(x)[0].sum().backward()",
    ),
    "`te.accelerate`": (f"{_MODULE}\nfast = te.accelerate(module, x)", "fast(x)"),
    "`te.Forecaster` on one series": (
        _FRAME,
        "te.Forecaster(7, progress=False).fit(frame).predict()",
    ),
}


@dataclass(eq=False, kw_only=True)
class StartUpRow(Row):
    run: Callable[[], dict[str, Any]]

    slow = True

    def prepare(self, runner: str) -> Callable[[], Any]:
        return self.run

    def figures(self, runner: str, result: dict[str, Any]) -> dict[str, float]:
        return result


def rows() -> list[Row]:
    runs = {"`tsengine --help`": partial(subprocesses.tsengine, "--help")} | {
        name: partial(subprocesses.python, _STAGES.format(set_up=set_up, call=call))
        for name, (set_up, call) in _CALLS.items()
    }
    return [StartUpRow(section="start-up", name=name, run=run) for name, run in runs.items()]
