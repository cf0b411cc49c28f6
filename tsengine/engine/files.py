"""Model files: safetensors, with a JSON spec and a checksum in the metadata."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from tsengine.atomic import replacing
from tsengine.errors import InputError, prefixed
from tsengine.memory import require_memory

Kind = Literal["network", "forecaster"]
FilePath = str | os.PathLike[str]
Model = TypeVar("Model")

#: Version 1 holds a chain of layers, which is also a graph.
VERSIONS: dict[Kind, int] = {"network": 2, "forecaster": 2}
# safetensors limits its header to 100 MB, so a spec with millions of ids is a tensor of bytes.
_MAX_HEADER_SPEC, _SPEC = 2**24, "tsengine.spec"
_LOADERS = {"network": "tsengine.load", "forecaster": "tsengine.Forecaster.load"}


def write(path: FilePath, kind: Kind, spec: str, tensors: Mapping[str, Tensor]) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {"format": f"tsengine.{kind}", "version": str(VERSIONS[kind]), "spec": spec}
    metadata["sha256"] = _checksum(spec, tensors)
    if len(spec) > _MAX_HEADER_SPEC:
        text = bytearray(metadata.pop("spec").encode())
        tensors[_SPEC] = torch.frombuffer(text, dtype=torch.uint8)
    with replacing(path) as staged:
        staged.write_bytes(safetensors.torch.save(tensors, metadata))


def kind_of(path: FilePath) -> Kind:
    with _open(path) as file:
        return _kind(file)


def load(path: FilePath, kind: Kind, build: Callable[[str, dict[str, Tensor]], Model]) -> Model:
    """Checks the file and returns `build(spec, tensors)`. Any InputError names the file."""
    with _open(path) as file:
        if (found := _kind(file)) != kind:
            raise InputError(f"it holds a {found}, which {_LOADERS[found]} opens")
        metadata = file.metadata()
        if metadata.get("version") not in map(str, range(1, VERSIONS[kind] + 1)):
            raise InputError(
                f"it has format version {metadata.get('version')}, and this tsengine reads "
                f"up to version {VERSIONS[kind]}: upgrade tsengine"
            )
        require_memory(f"loading {os.fspath(path)}", os.path.getsize(path))
        spec, names = metadata.get("spec", ""), file.keys()
        if _SPEC in names:
            spec = _tensor(file, _SPEC, (torch.uint8,)).numpy().tobytes().decode(errors="replace")
        tensors = {name: _tensor(file, name) for name in names if name != _SPEC}
        if metadata.get("sha256") != _checksum(spec, tensors):
            raise InputError("it is damaged: its contents do not match its checksum")
        return build(spec, tensors)


@contextmanager
def _open(path: FilePath) -> Iterator[Any]:
    Path(path).open("rb").close()  # so that a missing file or a folder gets Python's own error
    with prefixed(f"cannot load {os.fspath(path)}"):
        try:
            with safetensors.safe_open(path, framework="pt") as file:
                yield file
        except safetensors.SafetensorError as error:
            raise InputError(f"it is damaged, or not a safetensors file ({error})") from error


def _kind(file: Any) -> Kind:
    for kind in VERSIONS:
        if (file.metadata() or {}).get("format") == f"tsengine.{kind}":
            return kind
    raise InputError("it is a safetensors file, but not a tsengine network or forecaster")


def _tensor(
    file: Any, name: str, dtypes: tuple[torch.dtype, ...] = (torch.float32, torch.float64)
) -> Tensor:
    try:
        mapped: Tensor = file.get_tensor(name)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"it is damaged: its tensor {name!r} has an impossible shape") from error
    if mapped.dtype not in dtypes:
        raise InputError(f"it is damaged: its tensor {name!r} has dtype {mapped.dtype}")
    return mapped.clone()


def _checksum(spec: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(spec.encode())
    for name in sorted(tensors):
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
