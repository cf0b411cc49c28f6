"""Checks that the sdist and the wheel in a folder hold what they need, and nothing else."""

import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
KERNELS = f"tsengine/backends/cpu/_kernels{sysconfig.get_config_var('EXT_SUFFIX')}"
SDIST = {"CHANGELOG.md", "LICENSE", "MANIFEST.in", "README.md", "pyproject.toml", "setup.py"}
SDIST_METADATA = {"PKG-INFO", "setup.cfg"}


def sources(folder: str, *patterns: str) -> set[str]:
    paths = (path for pattern in patterns for path in (ROOT / folder).rglob(pattern))
    return {path.relative_to(ROOT).as_posix() for path in paths}


def in_sdist(path: Path) -> set[str]:
    with tarfile.open(path) as sdist:
        names = [member.name.partition("/")[2] for member in sdist if member.isfile()]
    return {name for name in names if ".egg-info/" not in name} - SDIST_METADATA


def in_wheel(path: Path) -> set[str]:
    """Of its metadata, only the licence counts."""
    with zipfile.ZipFile(path) as wheel:
        names = [member.filename for member in wheel.infolist() if not member.is_dir()]
    licence = {"LICENSE" for name in names if name.endswith("/LICENSE")}
    return {name for name in names if ".dist-info/" not in name} | licence


def compare(archive: Path, found: set[str], expected: set[str]) -> None:
    if found != expected:
        lacking, stray = sorted(expected - found), sorted(found - expected)
        sys.exit(f"{archive.name} lacks {lacking}, and should not have {stray}")
    print(f"{archive.name} has the {len(found)} files that it should")


def main(folder: Path) -> None:
    (sdist,), (wheel,) = folder.glob("*.tar.gz"), folder.glob("*.whl")
    package = sources("tsengine", "*.py", "*.pyi") | {"tsengine/py.typed"}
    compare(sdist, in_sdist(sdist), package | sources("csrc", "*.h", "*.cpp") | SDIST)
    compare(wheel, in_wheel(wheel), package | {KERNELS, "LICENSE"})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
