"""Prints requirements from pyproject.toml for pip, so that each version is written only there."""

import argparse
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

PYPROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
EXTRAS = PYPROJECT["project"]["optional-dependencies"]
GROUPS = EXTRAS | {
    "build": PYPROJECT["build-system"]["requires"],
    "core": PYPROJECT["project"]["dependencies"],
}


def requirements(groups: list[str]) -> Iterator[str]:
    for group in groups:
        for requirement in GROUPS[group]:
            extras = re.fullmatch(r"tsengine\[(.+)\]", requirement)
            yield from requirements(extras[1].split(",")) if extras else [requirement]


def oldest(requirement: str) -> str:
    if ">=" not in requirement:
        raise SystemExit(f"{requirement} has no minimum version: give it one in pyproject.toml")
    return requirement.replace(">=", "==")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="+", choices=GROUPS)
    parser.add_argument("--oldest", action="store_true", help="pin each to its minimum version")
    options = parser.parse_args()
    for requirement in requirements(options.groups):
        print(oldest(requirement) if options.oldest else requirement)
