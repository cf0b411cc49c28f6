import warnings

import pytest


@pytest.fixture(autouse=True)
def arithmetic_warnings_are_errors():
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        yield
