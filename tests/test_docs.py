import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    "page", ["README.md", "docs/api.md", "docs/training.md", "docs/forecasting.md"]
)
def test_the_snippets_run_and_give_the_shapes_that_they_say(page):
    code = "".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    names = {}
    exec(code, names)
    claims = re.findall(r"(\w+) = .*#.*\[([\d, ]+)\]$", code, re.MULTILINE)
    assert claims
    for name, shape in claims:
        assert ", ".join(map(str, names[name].shape)) == shape
