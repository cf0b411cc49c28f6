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
    outputs: dict[str, Path], inputs: dict[str, Path | None], *, saves_model: bool = False
) -> None:
    """Refuses a wrong suffix, a file that cannot be written, and one that the command reads."""
    in_use = {role: Path(os.path.expanduser(path)) for role, path in inputs.items() if path}
    suffixes = {"plot": _PLOTS, "out": () if saves_model else _TABLES}
    for name, path in outputs.items():
        where = f"{option(name)} {path}"
        for role, other in in_use.items():
            if _same_file(path, other):
                raise InputError(f"{where} would overwrite the {role}: choose another name")
        _check_suffix(where, path, suffixes.get(name, _TABLES))
        _check_writable(where, Path(os.path.realpath(path)))
        in_use[f"file of {option(name)}"] = path


def _same_file(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return os.path.realpath(one) == os.path.realpath(other)


def _check_suffix(where: str, path: Path, suffixes: tuple[str, ...]) -> None:
    suffix = path.suffix.lower()
    if suffixes and suffix not in suffixes:
        raise InputError(f"{where} must end in one of {', '.join(suffixes)}")
    if not suffixes and suffix in (*_TABLES, *_PLOTS):
        better = path.with_suffix(".safetensors")
        raise InputError(f"{where} would hold a model, not {suffix} data: call it {better}")
    if suffix in _PACKAGES:
        import_module(_PACKAGES[suffix])


def _check_writable(where: str, target: Path) -> None:
    if os.path.lexists(target) and not target.is_file():
        raise InputError(f"{where} is not a regular file: name a file")
    if target.exists() and not os.access(target, os.W_OK):
        raise InputError(f"{where} is read-only")
    try:
        tempfile.TemporaryFile(dir=(folder := target.parent)).close()
    except OSError as error:
        raise InputError(f"{where} cannot be written in {folder}: {error.strerror}") from None
