"""The panel that a command builds from its file."""

import numpy as np
import pandas as pd
import pytest

from tests.cli.commands import NAIVE, printed, refusal, run, sales, save
from tsengine.cli.input_table import InputTable
from tsengine.cli.options import ColumnOptions, FileOptions, TimeOptions

pytestmark = pytest.mark.usefixtures("folder")

LINEAR = "forecast sales.csv --h 3 --model linear --steps 2"


@pytest.mark.parametrize("ids", ["--id-col sku", "--id-col sku --id-col shop"])
def test_an_id_may_also_be_static(ids):
    save(sales().assign(shop="north"))
    assert len(printed(f"{LINEAR} {ids} --static sku")) == 6


def test_static_columns_of_a_wide_file_are_looked_up():
    save(pd.DataFrame(np.ones((2, 40))).add_prefix("V").assign(id=["a", "b"], Region="north"))
    assert len(printed(f"{LINEAR} --layout rows --static region")) == 6
    assert "--static names the column 'size'" in refusal(f"{LINEAR} --layout rows --static size")


def test_columns_with_inputs_and_no_times_count_their_own_rows():
    save(pd.DataFrame({"a": np.arange(40.0), "b": [None] * 5 + [1.0] * 35, "p": 1.0}))
    save(pd.DataFrame({"p": [1.0, 2.0, 3.0]}), "future.csv")
    result = printed(f"{LINEAR} --layout columns --inputs p --future future.csv")
    assert result["ds"].tolist() == [40, 41, 42, 35, 36, 37]


def test_an_error_names_flags_and_a_jobs_reason_keywords():
    line = f"rollout sales.csv {NAIVE} --out"
    save(pd.concat([sales(), sales()]))
    assert "pass --duplicates sum" in refusal(f"{line} none")
    save(pd.concat([sales(), sales()[:1]]))
    run(f"{line} some")
    [reason] = pd.read_parquet("some/_status")["reason"].dropna()
    assert 'pass duplicates="sum"' in reason


def test_the_future_file_has_a_decimal_mark_and_a_category_of_its_own(folder):
    (folder / "past.csv").write_text("t;kg;price;sky\n199999;1,5;2,5;sun\n200000;x;2,5;rain\n")
    columns = ColumnOptions(target_col=["kg"], inputs=["price", "sky"])
    file = FileOptions(decimal=",", na_values=["x"])
    data = InputTable.open(folder / "past.csv", columns, file, TimeOptions())
    for separator, prices in (",", ("2.5", "1.250")), (";", ("2,500", "1,250")):
        rows = [("t", "price", "sky"), ("200001", prices[0], "sun"), ("200002", prices[1], "rain")]
        (folder / "future.csv").write_text("\n".join(map(separator.join, rows)))
        future = data.future(folder / "future.csv", 2)[0]
        assert future.T.tolist() == [[2.5, 1.25], data.panel.inputs[:, 1].tolist()]
