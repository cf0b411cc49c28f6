import re

from examples import m3_rollout


def test_the_demo_beats_seasonal_naive_and_agrees_with_torch(tmp_path, capsys):
    m3_rollout.main(tmp_path / "plots" / "demo.png", steps=300)
    printed = capsys.readouterr().out

    def figure(label):
        return float(re.search(rf"{label} +(\S+)", printed)[1])

    assert figure("seasonal naive") == 17.234
    assert figure("tsengine") < 16
    assert figure("largest difference") < 1e-4
    assert (tmp_path / "plots" / "demo.png").read_bytes().startswith(b"\x89PNG")
