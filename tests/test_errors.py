import pytest

from tsengine.errors import InputError, as_flags, option, prefixed


@pytest.mark.parametrize(
    ("name", "value", "keyword", "flag"),
    [
        ("id_col", None, "id_col=", "--id-col"),
        ("id_col", "", 'id_col=""', '--id-col ""'),
        ("gaps", "zero", 'gaps="zero"', "--gaps zero"),
        ("as_of", "2024-01-01 10:00", 'as_of="2024-01-01 10:00"', "--as-of '2024-01-01 10:00'"),
        ("h", 0, "h=0", "--h 0"),
        ("header", True, "header=True", "--header"),
        ("header", False, "header=False", "--no-header"),
    ],
)
def test_an_option_is_spelled_as_its_caller_types_it(name, value, keyword, flag):
    with as_flags([name]):
        assert option(name, value) == flag
    with as_flags(["other"]):
        assert option(name, value) == keyword
    assert option(name, value) == keyword


def test_only_bad_input_gets_a_prefix():
    with pytest.raises(InputError, match=r"^a\.csv: it is empty$"), prefixed("a.csv"):
        raise InputError("it is empty")
    with pytest.raises(ValueError, match=r"^a bug$"), prefixed("a.csv"):
        raise ValueError("a bug")
