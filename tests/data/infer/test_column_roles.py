import pandas as pd
import pytest

from tsengine.data import Table, to_panel

DAYS = ["2024-01-01", "2024-01-02", "2024-01-03"]


def settled(columns, **settings):
    table = to_panel(pd.DataFrame(columns), Table(**settings)).table
    return table.id_col, table.time_col, table.target_col


def test_names_match_whatever_their_case_or_padding():
    columns = {" SKU": "a", "Order Date": DAYS, "KG ": 1.0, "price": 2.0}
    found = settled(columns, id_col="sku", time_col="order_date", target_col="kg")
    assert found == (" SKU", "Order Date", "KG ")
    assert settled({"Unique_ID": "a", "DS": DAYS, "Y": 1, "x": 2}) == ("Unique_ID", "DS", "Y")


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"city": list("aaabbb"), "on": DAYS * 2, "kg": 1.0}, ("city", "on", "kg")),
        ({"nr": [1, 1, 1, 2, 2, 2], "on": DAYS * 2, "kg": 1.0}, ("nr", "on", "kg")),
        ({"store": [1.0] * 3 + [2.0] * 3, "on": DAYS * 2, "kg": 1.5}, ("store", "on", "kg")),
        ({"weather": list("aba"), "on": DAYS, "kg": 1}, ((), "on", "kg")),
        ({"city": list("aabb"), "kg": 1.0}, ("city", (), "kg")),
        ({"Unnamed: 0": [0, 1, 2], "on": DAYS, "kg": 1.0}, ((), "on", "kg")),
    ],
)
def test_the_only_choice_is_inferred(columns, expected):
    assert settled(columns) == expected


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"on": DAYS, "kg": 1.0, "price": 2.0}, r"'kg', 'price'.*target_col="),
        ({"from": DAYS, "to": DAYS, "kg": 1.0}, r"'from', 'to'.*time_col="),
        ({"a": list("xxxyyy"), "b": list("pppqqq"), "on": DAYS * 2, "y": 1}, r"'a', 'b'.*id_col="),
        ({"a": list("xxyy"), "b": list("pqpq"), "on": DAYS[0], "y": 1}, r"'a', 'b' with id_col="),
        ({"promo_id": [1, 2, 1], "on": DAYS, "y": 1}, r"'promo_id'.*id_col="),
        ({"Tag": ["2. März 2024", "1. März 2024"], "y": 1}, r"'Tag'.*time_col="),
        ({"on": DAYS, "note": "x"}, "target_col="),
    ],
)
def test_otherwise_the_candidates_are_listed(columns, message):
    with pytest.raises(ValueError, match=message):
        settled(columns)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target_col": "lb"}, r"target_col=.*'lb'.*'on', 'kg'"),
        ({"target_col": "kg", "inputs": "kg"}, "target_col= and inputs="),
    ],
)
def test_a_wrong_name_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        settled({"on": DAYS, "kg": 1.0}, **settings)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("gaps", "zeros"),
        ("duplicates", "first"),
        ("freq", "fortnightly"),
        ("freq", "0h"),
        ("freq", "5m"),
        ("timezone", "Mars/Olympus"),
        ("date_format", "dd/mm/yyyy"),
        ("as_of", "01/02/2024"),
        ("id_col", ["a", "a"]),
        ("target_col", ["a", "b"]),
        ("inputs", pd.DataFrame()),
    ],
)
def test_a_wrong_setting_is_refused_by_name(option, value):
    with pytest.raises((TypeError, ValueError), match=f"^{option}="):
        Table(**{option: value})


def test_settings_survive_json():
    table = Table(
        ["a", "b"], "", "kg", "price", freq=pd.offsets.Hour(2), as_of=pd.Timestamp("2024")
    )
    for saved in (table, Table()):
        assert Table.from_json(saved.to_json()) == saved


BLOCKS, WEEKS = ["Leeds"] * 10 + ["York"] * 10, pd.date_range("2024-01-22", periods=20, freq="7D")


@pytest.mark.parametrize(
    ("name", "shops", "times"),
    [
        ("town", BLOCKS, WEEKS),
        ("where", ["Leeds", "York"] * 10, WEEKS),
        ("where", BLOCKS, WEEKS[::2].append(WEEKS[1::2]).strftime("%d/%m/%Y")),
    ],
)
def test_shops_whose_dates_never_coincide_are_not_taken_for_one(name, shops, times):
    with pytest.raises(
        ValueError, match=rf"no time repeats, so '{name}' may be an id.*id_col=\"\""
    ):
        settled({name: shops, "ds": times, "y": 1.0})


@pytest.mark.parametrize("order", [1, -1])
def test_labels_of_the_calendar_the_weather_or_a_promotion_are_no_ids(order):
    days = pd.date_range("2024", periods=70)
    labels = {
        "a": days.month_name(),
        "b": days.day_name(),
        "weather": ["rain", "sun", "sun", "sun", "rain"] * 14,
        "promotion": ["Winter sale"] * 30 + ["Valentine"] * 15 + ["Regular"] * 25,
        "status": ["final"] * 67 + ["provisional"] * 3,
        "shift": ["day", "night"] * 35,
    }
    table = pd.DataFrame({"ds": days.strftime("%d/%m/%Y"), "y": 1.0} | labels)
    assert not settled(table[::order])[0]
