"""The benchmarks' command line. docs/benchmarks.md has the method."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from benchmarks import commits
from benchmarks.report import chart, pages, tables
from benchmarks.report.comparison import comparison
from benchmarks.report.headline import headline, headline_rows
from benchmarks.report.results import PUBLISHED, Results

_LATEST = pages.ROOT / "build" / "results.json"


def run(options: argparse.Namespace) -> None:
    if options.out.suffix != ".json" or options.out.is_dir():
        raise ValueError(f"--out must name a .json file, got {options.out}")
    _pin_to_cores(options.threads)
    from benchmarks.run import run  # torch and JAX count the cores when they are imported
    from benchmarks.selection import Selection

    chosen = (options.quick, options.headline, options.only, options.models, options.data)
    rows, notes = Selection(*chosen, peers=not options.no_peers).rows()
    results, status = run(rows, options.out, seconds_per_round=0.15 if options.quick else 0.3)
    if results.rows and not options.silent:
        _print(results)
        if options.headline and headline_rows(results):
            print(f"## The README's table\n\n{headline(results)}\n")
        print(*(f"Left out: {note}" for note in notes), f"Saved {options.out}", sep="\n")
    if status:
        sys.exit("The run was interrupted, or some runners failed and have no times: see above")


def show(options: argparse.Namespace) -> None:
    _print(Results.load(options.file))


def publish(options: argparse.Namespace) -> None:
    results = Results.load(options.file)
    shown = pages.sections_shown()
    for row in results.rows:
        if row.absent or row.section not in shown:
            flaw = f"lacks {', '.join(row.absent)}" if row.absent else "has no place in the docs"
            raise ValueError(f"nothing was published, as {': '.join(row.key)} {flaw}")
    if PUBLISHED.exists():
        results = Results.load(PUBLISHED).updated(results)
    filled = list(pages.filled_pages(results))
    results.save(PUBLISHED)
    for page, text in filled:
        page.write_text(text, "utf-8")
    chart.draw(results, pages.CHART)


def compare(options: argparse.Namespace) -> None:
    names = [options.old, options.new]
    if any(name.endswith(".json") for name in names):
        print(comparison(*([Results.load(Path(name))] for name in names)))
        return
    paths = {"--models": options.models, "--data": options.data}
    passed_on = [f"{flag}={path.resolve()}" for flag, path in paths.items() if path]
    passed_on += [f"--only={options.only}", f"--threads={options.threads}"]
    passed_on += ["--quick"] * options.quick + ["--headline"] * options.headline
    print(comparison(*commits.measure(names, passed_on)))


def _pin_to_cores(threads: int) -> None:
    """Every runner gets the same cores, also those that take no number of threads."""
    cores = sorted(os.sched_getaffinity(0))
    if not 1 <= threads <= len(cores):
        raise ValueError(f"--threads must be from 1 to {len(cores)} here, got {threads}")
    os.sched_setaffinity(0, cores[:threads])
    os.environ.update(
        OMP_NUM_THREADS=str(threads), MKL_NUM_THREADS=str(threads), JAX_PLATFORMS="cpu"
    )


def _print(results: Results) -> None:
    print(f"\n{tables.machines(results)}\n")
    for section in dict.fromkeys(row.section for row in results.rows):
        print(f"## {section}\n\n{tables.section_table(results, section)}\n")


def _parser() -> argparse.ArgumentParser:
    rows = argparse.ArgumentParser(add_help=False)
    subset = rows.add_mutually_exclusive_group()
    subset.add_argument("--quick", action="store_true", help="a few rows, without torch.compile")
    subset.add_argument("--headline", action="store_true", help="the README's rows")
    rows.add_argument("--only", default="", metavar="A|B", help='rows with one in "section: name"')
    rows.add_argument("--models", type=Path, metavar="FILE", help="time its WORKLOADS instead")
    rows.add_argument("--data", type=Path, metavar="FOLDER", help="where the public files are")
    rows.add_argument("--threads", type=int, default=2, help="default: %(default)s")

    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_subparsers(required=True, dest="command").add_parser
    command = add("run", parents=[rows], help="measure, and print the tables")
    command.add_argument("--out", type=Path, default=_LATEST, help="default: build/results.json")
    command.add_argument("--no-peers", action="store_true", help="time tsengine alone")
    command.add_argument("--silent", action="store_true", help="print no tables")
    command = add("compare", parents=[rows], help="compare two commits, or two results files")
    command.add_argument("old")
    command.add_argument("new", nargs="?", default="HEAD")
    for name, text in (("show", "print a file's tables"), ("publish", "put its rows in the docs")):
        add(name, help=text).add_argument("file", nargs="?", type=Path, default=_LATEST)
    return parser


def main(arguments: list[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    commands = {command.__name__: command for command in (run, compare, show, publish)}
    try:
        commands[options.command](options)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(f"benchmarks: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
