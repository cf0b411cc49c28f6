"""The model file: safetensors, with the description and a checksum in its metadata."""

import hashlib
import os
import secrets
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

FORMAT = "tsengine.network"
VERSION = "1"


def write(path: str | os.PathLike[str], spec: str, weights: Tensor) -> None:
    weights = weights.cpu().contiguous()
    metadata = {"format": FORMAT, "version": VERSION, "spec": spec}
    metadata["sha256"] = _checksum(spec, weights)
    _replace(Path(path), safetensors.torch.save({"weights": weights}, metadata))


def read(path: str | os.PathLike[str]) -> tuple[str, Tensor]:
    """The description and the weights."""
    Path(path).open("rb").close()  # so that a missing file or a folder gets Python's own error
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise ValueError("it is a safetensors file, but not a tsengine network")
            if metadata.get("version") != VERSION:
                raise ValueError(
                    f"it has format version {metadata.get('version')}, and this tsengine reads "
                    f"version {VERSION}: upgrade tsengine"
                )
            weights = file.get_tensor("weights").clone()  # the original maps the file
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is damaged, or not a safetensors file ({error})") from error
    spec = metadata.get("spec", "")
    if metadata.get("sha256") != _checksum(spec, weights):
        raise ValueError("it is damaged: its contents do not match its checksum")
    return spec, weights


def _checksum(spec: str, weights: Tensor) -> str:
    digest = hashlib.sha256(spec.encode())
    digest.update(weights.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _replace(path: Path, contents: bytes) -> None:
    """Leaves the old file or the whole new one, whenever the process or the machine stops."""
    target = path.resolve()  # through a link, as an ordinary write goes
    staged = target.with_name(f".tsengine-{secrets.token_hex(8)}.partial")
    try:
        with staged.open("xb") as file:
            if target.exists():
                staged.chmod(target.stat().st_mode)
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        staged.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        staged.unlink(missing_ok=True)
