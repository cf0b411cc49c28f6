"""The benchmarks' command line. docs/benchmarks.md has the method."""

import argparse
import signal
import subprocess
import sys
from pathlib import Path

from benchmarks import commits
from benchmarks.report import pages, tables
from benchmarks.report.comparison import comparison
from benchmarks.report.headline import headline, headline_rows
from benchmarks.report.results import ROOT, Results
from benchmarks.running.launch import GPU_SECONDS, launch, log_of

_LATEST = ROOT / "build" / "results.json"


def run(options: argparse.Namespace) -> None:
    if options.out.suffix != ".json" or options.out.is_dir():
        raise ValueError(f"--out must name a .json file, got {options.out}")
    for name in ("seconds", "workers"):
        if (value := getattr(options, name)) is not None and not value > 0:
            raise ValueError(f"--{name} must be positive, got {value}")
    ended = launch(options)
    if (results := ended.results) and not options.silent:
        _print(results)
        if options.headline and headline_rows(results):
            print(f"## The README's table\n\n{headline(results)}\n")
        print(*(f"Left out: {note}" for note in ended.notes), f"Saved {options.out}", sep="\n")
    if ended.faults:
        failed = (f"Failed: {fault}" for fault in ended.faults)
        sys.exit("\n".join([*failed, f"The details are in {log_of(options.out)}"]))


def show(options: argparse.Namespace) -> None:
    _print(Results.load(options.file))


def publish(options: argparse.Namespace) -> None:
    from benchmarks.selection import every_row  # it imports torch

    results = Results.load(options.file)
    results.machine.name = options.name or results.machine.name
    pages.publish(results, [(row.section, row.name) for row in every_row()])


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


def _print(results: Results) -> None:
    print(f"\n{tables.machines_table([results])}\n")
    for section in dict.fromkeys(row.section for row in results.rows):
        print(f"## {section}\n\n{tables.section_table([results], section)}\n")


def _parser() -> argparse.ArgumentParser:
    rows = argparse.ArgumentParser(add_help=False)
    subset = rows.add_mutually_exclusive_group()
    subset.add_argument("--quick", action="store_true", help="a few rows, without torch.compile")
    subset.add_argument("--headline", action="store_true", help="the README's rows")
    rows.add_argument("--only", default="", metavar="A|B", help='rows with one in "section: name"')
    rows.add_argument("--models", type=Path, metavar="FILE", help="time its WORKLOADS instead")
    rows.add_argument("--data", type=Path, metavar="FOLDER", help="where the public files are")
    rows.add_argument("--threads", type=int, default=2, help="on the CPU; default: %(default)s")

    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_subparsers(required=True, dest="command").add_parser
    command = add("run", parents=[rows], help="measure, and print the tables")
    command.add_argument("--out", type=Path, default=_LATEST, help="default: build/results.json")
    command.add_argument("--resume", action="store_true", help="keep the file's complete rows")
    command.add_argument("--seconds", type=float, help=f"for everything; on a GPU {GPU_SECONDS}")
    command.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    toy = {"action": "store_const", "dest": "device", "const": "interpreter"}
    command.add_argument("--toy", **toy, help="a GPU's run at tiny sizes, in Triton's interpreter")
    command.add_argument("--workers", type=int, help="that test and compile for a GPU at once")
    command.add_argument("--no-tests", action="store_true", help="leave out the GPU tests")
    command.add_argument("--no-peers", action="store_true", help="time tsengine alone")
    command.add_argument("--silent", action="store_true", help="print no tables")
    command = add("compare", parents=[rows], help="compare two commits, or two results files")
    command.add_argument("old")
    command.add_argument("new", nargs="?", default="HEAD")
    for name, text in (("show", "print a file's tables"), ("publish", "put its rows in the docs")):
        command = add(name, help=text)
        command.add_argument("file", nargs="?", type=Path, default=_LATEST)
    command.add_argument("--name", help="the machine's, if another one has its default name")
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
    for name in (signal.SIGTERM, signal.SIGHUP):  # so that the workers are stopped
        signal.signal(name, signal.default_int_handler)
    main()
