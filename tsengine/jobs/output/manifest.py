"""A job's manifest: its input, model and settings, so that shards of two jobs never mix."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from importlib.metadata import distributions
from typing import Any

from tsengine.data import Table
from tsengine.jobs.output.folder import VERSION
from tsengine.jobs.spec import JobSpec


def describe(spec: JobSpec) -> dict[str, Any]:
    """Memory, shard size, executor and device are left out: a resumed job may have others."""
    version = next((one.version for one in distributions(name="tsengine")), None)  # if installed
    table = asdict(Table(**spec.table))
    settings = asdict(spec.model.settings) | asdict(spec.request)
    settings |= {"save_models": spec.save_models} | asdict(spec.file_options)
    settings |= {name: table[name] for name in spec.table}
    manifest = {
        "format": "tsengine.job",
        "version": VERSION,
        "tsengine": version,  # for the record: any later one may resume the job
        "input": {file.path: file.fingerprint() for file in spec.files},
        "future": {file.path: file.fingerprint() for file in spec.future},
        "model": spec.model.fingerprint,
        "settings": settings,
    }
    return dict(json.loads(json.dumps(manifest)))  # as it is read back


def job_id(manifest: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest).encode()).hexdigest()[:16]


def upgraded(recorded: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    return recorded if "version" in recorded else _from_version_1(recorded, wanted)


def difference(recorded: dict[str, Any], wanted: dict[str, Any]) -> str | None:
    return next(_differences(recorded, wanted), None)


def _from_version_1(old: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    """Of tsengine 0.1.0. Its sorted copy is grouped Parquet, and so is read in place."""
    settings = dict(old["settings"])
    new = old | {"version": VERSION, "tsengine": settings.pop("tsengine"), "settings": settings}
    if not settings["calendar"]:  # False was also the default
        settings["calendar"] = None if wanted["settings"]["calendar"] is None else False
    if "plan" in old:
        new["id"] = job_id({key: old[key] for key in old if key != "result"})
        new["plan"] = old["plan"] | {"version": 1}
    if "result" in old:
        new["result"] = old["result"] | {"gaps": None}
    return new


def as_started(spec: JobSpec, version: int) -> JobSpec:
    """Version 1 took all quantiles over sample paths, and its job's other shards must match."""
    request = spec.request
    if version == 1 and request.quantiles:
        return replace(spec, request=replace(request, paths=request.path_count))
    return spec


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
    for name in old | new:
        if old.get(name) != new.get(name):
            was, now = (json.dumps(one.get(name)) for one in (old, new))
            yield f"its {name} is {was:.200}, not {now:.200}"
