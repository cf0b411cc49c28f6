import pytest

TURNS = 3


def in_turns(runners):
    """Times each runner several times, taking turns with the others, so that a slow spell of the
    machine does not fall on one alone. The summary pools a runner's turns."""
    cases = [(turn, runner) for turn in range(TURNS) for runner in runners]
    return pytest.mark.parametrize(("turn", "runner"), cases)
