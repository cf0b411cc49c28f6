"""What a job's manifest pins, so that the shards of two different jobs are never mixed."""

import hashlib
import json
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from tsengine.data import Table
from tsengine.errors import InputError, option
from tsengine.jobs.plan.plan import JobSpec


def describe(order: JobSpec) -> dict[str, Any]:
    """Memory, shard size and executor are not among them: they change no result."""
    table = asdict(Table(**order.table))
    settings = asdict(order.choice.settings) | asdict(order.request) | asdict(order.text)
    settings |= {name: table[name] for name in order.table} | {"tsengine": _version()}
    manifest = {
        "format": "tsengine.job",
        "input": {file.path: file.fingerprint() for file in order.files},
        "future": {file.path: file.fingerprint() for file in order.future},
        "model": order.choice.fingerprint,
        "settings": settings,
    }
    return dict(json.loads(json.dumps(manifest)))  # as it is read back


def job_id(manifest: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest).encode()).hexdigest()[:16]


def check_same(recorded: dict[str, Any], wanted: dict[str, Any], folder: Path) -> None:
    if change := _change(recorded, wanted):
        raise InputError(
            f"{folder} holds another job: {change}. Choose another {option('out')}, or delete that"
            " folder"
        )


def _change(recorded: dict[str, Any], wanted: dict[str, Any]) -> str | None:
    for kind in ("input", "future"):
        then, now = recorded[kind], wanted[kind]
        for path in then | now:
            if then.get(path) != now.get(path):
                how = "is new" if path not in then else "has changed" if path in now else "is gone"
                return f"the {kind} file {path} {how}"
        if list(then) != list(now):
            return f"its {kind} files came in another order"
    if recorded["model"] != wanted["model"]:
        return "it has another model"
    then, now = recorded["settings"], wanted["settings"]
    for name in then | now:
        if then.get(name) != now.get(name):
            return f"its {name} is {json.dumps(then.get(name))}, not {json.dumps(now.get(name))}"
    return None


def _version() -> str | None:
    try:
        return version("tsengine")
    except PackageNotFoundError:  # run from its source tree
        return None
