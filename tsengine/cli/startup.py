"""A command's imports, which take most of a short run."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Without it, a quarter of their time goes into searching torch and pandas for garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # which leaves it all in the oldest generation
        gc.enable()
