import datetime
import zipfile

import openpyxl
import pandas as pd
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

import tsengine as te
from tests.data.tables import next_times
from tsengine.data import read, to_panel


@pytest.fixture
def workbook(tmp_path):
    def save(rows, edits=(), epoch=None):
        """`edits` replace text in the workbook's XML."""
        book = openpyxl.Workbook()
        book.epoch = epoch or book.epoch
        for row in rows:
            book.active.append(row)
        book.save(tmp_path / "written")
        path = tmp_path / "table.xlsx"
        with zipfile.ZipFile(tmp_path / "written") as old, zipfile.ZipFile(path, "w") as new:
            for name in old.namelist():
                text = (
                    old.read(name).decode().replace("<v />", "<v></v>").replace("<v/>", "<v></v>")
                )
                for edit in edits:
                    text = text.replace(*edit)
                new.writestr(name, text)
        return path

    return save


FORMULA = [("t", "kg"), (1, 5), (2, "=B2-5"), (3, 7)]
SAVED_BY_EXCEL = (' fullCalcOnLoad="1"', "")


@pytest.mark.parametrize("edits", [[], [("<v></v>", "<v>0</v>")]])
def test_a_formula_that_was_never_computed_is_refused(edits, workbook):
    with pytest.raises(te.InputError, match="cell B3 was never computed"):
        read(workbook(FORMULA, edits))


def test_a_formula_gives_its_saved_result(workbook):
    assert read(workbook(FORMULA, [("<v></v>", "<v>0</v>"), SAVED_BY_EXCEL])).y.tolist() == [
        5,
        0,
        7,
    ]
    blank = read(workbook(FORMULA, [('r="B3"', 'r="B3" t="str"'), SAVED_BY_EXCEL]))
    assert blank.y.isna().tolist() == [False, True, False]


def test_hours_that_drift_are_hourly_and_tenths_of_a_second_stay(workbook):
    start = datetime.datetime(2024, 1, 1)
    for step, following in (3599.998, "2024-01-03 02:00:00"), (0.1, "2024-01-01 00:00:05"):
        rows = [(start + datetime.timedelta(seconds=step * n), n) for n in range(50)]
        assert next_times(to_panel(read(workbook([("at", "kg"), *rows]))), 1) == [following]


@pytest.mark.parametrize(("epoch", "first"), [(None, 45292), (CALENDAR_MAC_1904, 43830)])
def test_plain_numbers_count_from_the_workbooks_own_epoch(epoch, first, workbook):
    path = workbook([("date", "kg"), (first, 1), (first + 1, 2)], epoch=epoch)
    assert read(path, date_format="excel").ds[0] == pd.Timestamp("2024-01-01")


def test_skip_rows_counts_as_the_sheet_does(workbook):
    path = workbook([(), (7, 7), (), ("t", "kg"), (1, 5), (2, 6), ("Total", 11)])
    assert read(path, skip_rows=3, skip_footer=1).y.tolist() == [5, 6]
