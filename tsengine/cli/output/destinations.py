"""Whether results can go where they are sent, found out before the work that makes them."""

import os
import tempfile
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path

from tsengine.errors import InputError

TABLES = (".csv", ".parquet", ".xlsx")
PICTURES = (".png", ".svg", ".pdf")
_PACKAGES = {".xlsx": "openpyxl", **dict.fromkeys(PICTURES, "matplotlib")}

Named = Mapping[str, Path | None]  # by the option that gives each


def check_destinations(
    sources: Named, *, tables: Named, plot: Path | None = None, model: Path | None = None
) -> None:
    """Refuses a wrong kind of file, one that cannot be written, and one that is in use."""
    taken = {name: path.expanduser() for name, path in sources.items() if path}
    wanted: list[tuple[str, Path | None, tuple[str, ...]]] = [
        *((option, path, TABLES) for option, path in tables.items()),
        ("--plot", plot, PICTURES),
        ("--out", model, ()),
    ]
    for option, path, suffixes in wanted:
        if path is None:
            continue
        for name, other in taken.items():
            if _same(path, other):
                raise InputError(f"{option} {path} would overwrite {name}: choose another name")
        _check_suffix(option, path, suffixes)
        _check_writable(option, path)
        taken[f"the file of {option}"] = path


def _same(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return os.path.realpath(one) == os.path.realpath(other)


def _check_suffix(option: str, path: Path, suffixes: tuple[str, ...]) -> None:
    suffix = path.suffix.lower()
    if suffixes and suffix not in suffixes:
        raise InputError(f"{option} {path} must end in one of {', '.join(suffixes)}")
    if not suffixes and suffix in (*TABLES, *PICTURES):
        raise InputError(
            f"{option} {path} would hold a model, which is no {suffix} file: "
            f"call it {path.with_suffix('.safetensors')}, say"
        )
    if suffix in _PACKAGES:
        import_module(_PACKAGES[suffix])


def _check_writable(option: str, path: Path) -> None:
    target = Path(os.path.realpath(path))
    if os.path.lexists(target) and not target.is_file():
        raise InputError(f"{option} {path} is a folder or the like: name a file")
    if target.exists() and not os.access(target, os.W_OK):
        raise InputError(f"{option} {path} is read-only")
    try:
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise InputError(
            f"{option} {path} cannot be written in {target.parent}: {error.strerror}"
        ) from None
