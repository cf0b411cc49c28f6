import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import tsengine as te
from tests.cli.commands import NAIVE, refusal, run, sales, save
from tsengine.cli import self_test
from tsengine.cli.app import app

pytestmark = pytest.mark.usefixtures("folder")

ROOT = Path(te.__file__).parent.parent


def python(*arguments, **streams):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    line = [sys.executable, *arguments]
    return subprocess.run(line, env=environment, stderr=subprocess.PIPE, text=True, **streams)


def test_help_needs_neither_torch_nor_pandas_and_check_no_torch():
    script = """if True:
        import sys
        from tsengine.cli.app import app
        for command in ([], ["forecast"], ["rollout"]):
            app([*command, "--help"], standalone_mode=False)
        assert not {"torch", "pandas", "numpy", "pyarrow"} & {*sys.modules}
        app(["check", "sales.csv"], standalone_mode=False)
        assert "torch" not in sys.modules
    """
    result = python("-c", script, stdout=subprocess.PIPE)
    assert result.returncode == 0, result.stderr
    assert "--season-length" in result.stdout
    assert "daily (D)" in result.stdout


def test_a_job_and_a_forecast_load_only_what_they_use():
    sales().to_parquet("sales.parquet")
    script = f"""if True:
        import sys
        from tsengine.cli.app import app
        app("rollout sales.parquet {NAIVE} --out job".split(), standalone_mode=False)
        app("forecast sales.parquet --h 3 --model linear".split(), standalone_mode=False)
        print(*sys.modules)
    """
    result = python("-c", script, stdout=subprocess.PIPE)
    assert result.returncode == 0, result.stderr
    unused = {"torch._dynamo", "sympy", "triton", "matplotlib", "duckdb", "dask", "polars"}
    assert not (unused | {"tsengine.importers", "tsengine.nn"}) & {*result.stdout.split()}


def test_a_closed_pipe_is_quiet():
    script = """if True:
        import runpy
        from tsengine.cli import app
        from tsengine.cli.output import terminal
        app.app.command("talk")(app.command(lambda: terminal.stdout.print("more")))
        runpy.run_module("tsengine", run_name="__main__")
    """
    reader, writer = os.pipe()
    os.close(reader)
    result = python("-c", script, "talk", stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, "")


def test_an_interrupt_is_quiet(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(te.Forecaster, "fit", interrupt)
    result = CliRunner().invoke(app, f"forecast sales.csv {NAIVE} --out out.csv")
    assert result.exit_code == 130
    assert result.stderr.splitlines()[-1].startswith("Gaps")
    assert os.listdir() == ["sales.csv"]


@pytest.mark.parametrize("name", ["forecast", "backtest", "fit"])
def test_every_option_of_the_library_is_a_flag(name):
    keywords = {
        *inspect.signature(te.read).parameters,
        *inspect.signature(te.Forecaster).parameters,
    }
    flags = {flag for option in get_command(app).commands[name].params for flag in option.opts}
    assert {"--" + word.replace("_", "-") for word in keywords - {"path", "progress"}} <= flags


def test_check_lists_the_columns_and_names_the_option_that_it_needs():
    save(sales(["[red]a[/]", "\x1b[2J"]).assign(price=1.5))
    result = CliRunner().invoke(app, "check sales.csv")
    assert result.exit_code == 1
    assert "Column 4    'price': numbers" in result.stdout
    assert "choose with --target-col" in result.stderr
    said = run("check sales.csv --target-col 3").stdout
    assert r"'\x1b[2J', '[red]a[/]'" in said
    assert "Not used    'price'" in said


@pytest.mark.parametrize("command", ["check", f"forecast {NAIVE}"])
def test_a_file_that_cannot_be_read_gives_one_message(command, folder):
    assert refusal(f"{command} absent.csv") == "Error: absent.csv: No such file or directory"
    assert "Is a directory" in refusal(f"{command} .")
    (folder / "gbk.csv").write_bytes("日期,量\n1,2\n".encode("gbk"))
    assert "--encoding gbk" in refusal(f"{command} gbk.csv")


def test_info_checks_every_instruction_set():
    said = run("info --check").stdout
    assert f"instruction set {te.instruction_set()}" in said
    for isa in te.instruction_sets():
        assert f"cpu ({isa}): passed" in said


@pytest.mark.parametrize("factor", [1.0001, float("nan")])
def test_info_fails_on_a_wrong_kernel(factor, monkeypatch):
    def wrong(*arguments):
        return te.rollout(*arguments) * (1 if te.backends.forced() == "reference" else factor)

    monkeypatch.setattr(self_test, "rollout", wrong)
    monkeypatch.setattr(self_test, "instruction_sets", lambda: ["baseline"])
    assert "self-test failed for cpu" in refusal("info --check")
