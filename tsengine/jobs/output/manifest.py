"""A job's manifest: its input, model and settings, so that shards of two jobs never mix."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from tsengine.data import Table
from tsengine.errors import InputError, option
from tsengine.jobs.spec import JobSpec


def describe(spec: JobSpec) -> dict[str, Any]:
    """Memory, shard size, executor and device are left out: a resumed job may have others."""
    version = next((one.version for one in distributions(name="tsengine")), None)  # if installed
    table = asdict(Table(**spec.table))
    settings = asdict(spec.model.settings) | asdict(spec.request)
    settings |= {"save_models": spec.save_models} | asdict(spec.csv)
    settings |= {name: table[name] for name in spec.table} | {"tsengine": version}
    manifest = {
        "format": "tsengine.job",
        "input": {file.path: file.fingerprint() for file in spec.files},
        "future": {file.path: file.fingerprint() for file in spec.future},
        "model": spec.model.fingerprint,
        "settings": settings,
    }
    return dict(json.loads(json.dumps(manifest)))  # as it is read back


def job_id(manifest: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest).encode()).hexdigest()[:16]


def check_same(recorded: dict[str, Any], wanted: dict[str, Any], folder: Path) -> None:
    if difference := next(_differences(recorded, wanted), None):
        advice = f"Choose another {option('out')}, or delete that folder"
        raise InputError(f"{folder} holds another job: {difference}. {advice}")


def as_started(spec: JobSpec, recorded: dict[str, Any]) -> JobSpec:
    """0.1.0 took all quantiles over sample paths, and its job's other shards must match."""
    request = spec.request
    if _is_from_0_1_0(recorded) and request.quantiles:
        return replace(spec, request=replace(request, paths=request.path_count))
    return spec


def _is_from_0_1_0(recorded: dict[str, Any]) -> bool:
    return "holidays" not in recorded["settings"]


def _differences(recorded: dict[str, Any], wanted: dict[str, Any]) -> Iterator[str]:
    for kind in ("input", "future"):
        old, new = recorded[kind], wanted[kind]
        for path in old | new:
            if old.get(path) != new.get(path):
                how = "is new" if path not in old else "has changed" if path in new else "is gone"
                yield f"the {kind} file {path} {how}"
        if list(old) != list(new):
            yield f"its {kind} files came in another order"
    if recorded["model"] != wanted["model"]:
        yield "it has another model"
    old, new = recorded["settings"], wanted["settings"]
    if _is_from_0_1_0(recorded) and old["calendar"] is False and new["calendar"] is None:
        old = old | {"calendar": None}  # each is the default of its version
    for name in old | new:
        if old.get(name) != new.get(name):
            was, now = (json.dumps(one.get(name)) for one in (old, new))
            yield f"its {name} is {was:.200}, not {now:.200}"
