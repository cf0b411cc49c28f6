"""Runs Python in a new process, to measure imports and peak memory."""

import json
import subprocess
import sys
from typing import Any

# The child reads its own peak, because the ru_maxrss that a parent gets includes the parent's.
_PRELUDE = """
import atexit, json, re, time

def megabytes(field):
    return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6

figures = {}
atexit.register(lambda: print("\\n" + json.dumps(figures | {"peak MB": megabytes("VmHWM")})))
"""


def python(code: str, *arguments: object) -> dict[str, Any]:
    """What `code` has put into `figures`, and its peak resident memory."""
    command = [sys.executable, "-c", _PRELUDE + code, *map(str, arguments)]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


def tsengine(*arguments: object) -> dict[str, Any]:
    return python("from tsengine.cli import main; main()", *arguments)
