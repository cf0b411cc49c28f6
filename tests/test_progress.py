import io
import sys
import time

import pytest

from tsengine.progress import track

SHOW_CURSOR = "\x1b[?25h"


def run_for(monkeypatch, seconds):
    clock = [0]
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: clock[-1])
        with track("Training", True) as callback:
            for second in seconds:
                clock.append(second)
                callback(second / 100)


def test_a_short_run_is_silent_and_a_log_gets_few_lines(monkeypatch, capsys):
    run_for(monkeypatch, (1, 3, 4, 40))
    assert capsys.readouterr().err == "Training: 3%, 0:01:37 left\nTraining: 40%, 0:01:00 left\n"


@pytest.fixture
def terminal(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setenv("TERM", "xterm")
    return terminal


def test_a_terminal_gets_a_bar_and_keeps_its_cursor(monkeypatch, terminal):
    monkeypatch.setattr(sys, "stderr", terminal)
    run_for(monkeypatch, (1, 3, 40))
    written = terminal.getvalue()
    assert written.index(SHOW_CURSOR) < written.rindex("Training: 40%, 0:01:00 left")
    assert written.count("\n") == 1


def test_a_dumb_terminal_gets_lines(monkeypatch, terminal):
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "dumb")
    run_for(monkeypatch, (1, 3, 4))
    assert terminal.getvalue() == "Training: 3%, 0:01:37 left\n"
