"""Model files: safetensors, with a description and a checksum in the metadata."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from tsengine.atomic import replacing
from tsengine.backends.memory import require_memory
from tsengine.errors import InputError

Kind = Literal["network", "forecaster"]
FilePath = str | os.PathLike[str]

VERSIONS: dict[Kind, str] = {"network": "1", "forecaster": "1"}
_LOADERS = {"network": "tsengine.load", "forecaster": "tsengine.Forecaster.load"}


def write(path: FilePath, kind: Kind, spec: str, tensors: Mapping[str, Tensor]) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {"format": f"tsengine.{kind}", "version": VERSIONS[kind], "spec": spec}
    metadata["sha256"] = _checksum(spec, tensors)
    with replacing(path) as staged:
        staged.write_bytes(safetensors.torch.save(tensors, metadata))


def kind_of(path: FilePath) -> Kind:
    with _opened(path) as file:
        written = (file.metadata() or {}).get("format")
    for kind in VERSIONS:
        if written == f"tsengine.{kind}":
            return kind
    raise InputError("it is a safetensors file, but not a tsengine network or forecaster")


def read(path: FilePath, kind: Kind) -> tuple[str, dict[str, Tensor]]:
    """The description and the tensors."""
    if (found := kind_of(path)) != kind:
        raise InputError(f"it holds a {found}, which {_LOADERS[found]} opens")
    with _opened(path) as file:
        metadata = file.metadata()
        if metadata.get("version") != VERSIONS[kind]:
            raise InputError(
                f"it has format version {metadata.get('version')}, and this tsengine reads "
                f"version {VERSIONS[kind]}: upgrade tsengine"
            )
        require_memory(f"loading {os.fspath(path)}", os.path.getsize(path))
        names = file.keys()
        tensors = {name: _tensor(file, name) for name in names}
    spec = metadata.get("spec", "")
    if metadata.get("sha256") != _checksum(spec, tensors):
        raise InputError("it is damaged: its contents do not match its checksum")
    return spec, tensors


@contextmanager
def _opened(path: FilePath) -> Iterator[Any]:
    Path(path).open("rb").close()  # so that a missing file or a folder gets Python's own error
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            yield file
    except safetensors.SafetensorError as error:
        raise InputError(f"it is damaged, or not a safetensors file ({error})") from error


def _tensor(file: Any, name: str) -> Tensor:
    try:
        mapped: Tensor = file.get_tensor(name)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"it is damaged: its tensor {name!r} has an impossible shape") from error
    if mapped.dtype not in (torch.float32, torch.float64):
        raise InputError(f"it is damaged: its tensor {name!r} has dtype {mapped.dtype}")
    return mapped.clone()


def _checksum(spec: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(spec.encode())
    for name in sorted(tensors):
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
