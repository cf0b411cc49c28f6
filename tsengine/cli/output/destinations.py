"""Checks output paths before any work is done."""

import os
import tempfile
from importlib import import_module
from pathlib import Path

from tsengine.errors import InputError, option

_TABLES = (".csv", ".parquet", ".xlsx")
_PLOTS = (".png", ".svg", ".pdf")
_PACKAGES = {".xlsx": "openpyxl", **dict.fromkeys(_PLOTS, "matplotlib")}


def check_destinations(
    outputs: dict[str, Path],
    table: Path,
    model: Path | None,
    future: Path | None = None,
    *,
    saves_model: bool = False,
) -> None:
    """Refuses a wrong suffix, a file that cannot be written, and one that the command reads."""
    inputs = {"the input": table, "the future inputs": future, "the model": model}
    in_use = {role: Path(os.path.expanduser(path)) for role, path in inputs.items() if path}
    suffixes = {"plot": _PLOTS, "out": () if saves_model else _TABLES}
    for name, path in outputs.items():
        flag = option(name)
        for role, other in in_use.items():
            if _same_file(path, other):
                raise InputError(f"{flag} {path} would overwrite {role}: choose another name")
        _check_suffix(flag, path, suffixes.get(name, _TABLES))
        _check_writable(flag, path)
        in_use[f"the file of {flag}"] = path


def _same_file(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return os.path.realpath(one) == os.path.realpath(other)


def _check_suffix(flag: str, path: Path, suffixes: tuple[str, ...]) -> None:
    suffix = path.suffix.lower()
    if suffixes and suffix not in suffixes:
        raise InputError(f"{flag} {path} must end in one of {', '.join(suffixes)}")
    if not suffixes and suffix in (*_TABLES, *_PLOTS):
        better = path.with_suffix(".safetensors")
        raise InputError(f"{flag} {path} would hold a model, not {suffix} data: call it {better}")
    if suffix in _PACKAGES:
        import_module(_PACKAGES[suffix])


def _check_writable(flag: str, path: Path) -> None:
    target = Path(os.path.realpath(path))
    if os.path.lexists(target) and not target.is_file():
        raise InputError(f"{flag} {path} is not a regular file: name a file")
    if target.exists() and not os.access(target, os.W_OK):
        raise InputError(f"{flag} {path} is read-only")
    try:
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise InputError(
            f"{flag} {path} cannot be written in {target.parent}: {error.strerror}"
        ) from None
