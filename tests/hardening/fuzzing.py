"""What the fuzzers share: their seeds, odd values, and what counts as a clear error."""

import os
import random
import traceback
from copy import deepcopy
from pathlib import Path

import tsengine as te

#: Multiplies the number of cases. The first ones stay the same.
EFFORT = int(os.environ.get("TSENGINE_FUZZ", "1"))
REFUSALS = (TypeError, ValueError, IndexError, MemoryError)

#: Around each limit and each width of integer.
INTEGERS = [0, 1, 2, 3, 5, 17, -1, -2, 65, 4097, 8193, 2**31, 2**32 + 1, 2**50, 2**62]
INTEGERS += [2**63 - 1, -(2**31), -(2**63)]
FLOATS = [0.0, -0.0, 0.5, -1.5, 1e-45, 1e-320, 3e38, 1e308, *map(float, ("inf", "-inf", "nan"))]
JUNK = [None, True, False, "", "x", "\ud800", [], [[]], [1, 2], {}, {"x": 1}, 10**30, 10**400]


def cases(name, count):
    """A generator of random numbers for each case. `pytest -s` shows which one crashes."""
    for number in range(count * EFFORT):
        print(seed := f"{name} {number}")
        yield random.Random(seed)


def attempt(function, *arguments, **options):
    """The result, or else the error, which must come from one of the package's own checks."""
    try:
        return function(*arguments, **options)
    except REFUSALS as error:
        origin = traceback.extract_tb(error.__traceback__)[-1]
        ours = Path(origin.filename).is_relative_to(Path(te.__file__).parent)
        if not (ours and origin.line.startswith(("raise ", "self._kernels."))):
            raise
        return error


def mutate_json(rng, document):
    """Changes one value in place, at any depth: its type, its size, or whether it is there."""
    parent, key = rng.choice(places := list(_paths(document)))
    value, action = parent[key], rng.random()
    if action < 0.1:
        del parent[key]
    elif action < 0.15 and isinstance(parent, list):
        parent.insert(key, value)
    elif action < 0.15:
        parent["extra"] = value
    elif action < 0.3:
        alike = [other[at] for other, at in places if type(other[at]) is type(value)]
        parent[key] = deepcopy(rng.choice(alike))
    elif action < 0.75 and type(value) in (int, float, type(None)):
        parent[key] = rng.choice(FLOATS if type(value) is float else INTEGERS)
    elif action < 0.75 and type(value) is bool:
        parent[key] = not value
    else:
        parent[key] = deepcopy(rng.choice(JUNK + FLOATS[-3:] + INTEGERS[:2]))
    print(" ", key, "->", str(parent)[:200].encode())


def _paths(node):
    for key in node if isinstance(node, dict) else range(min(len(node), 8)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _paths(node[key])
