import io
import sys
import time

from tsengine.progress import track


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


def test_a_terminal_gets_a_bar_and_its_cursor_back(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    run_for(monkeypatch, (1, 3, 40))
    assert "Training: 40%, 0:01:00 left" in terminal.getvalue()
    assert "\x1b[?25h" in terminal.getvalue()
