import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

import tsengine as te
from tsengine.quiet import ignoring_warnings


def test_only_the_matching_warnings_of_one_thread_are_hidden(recwarn):
    with ignoring_warnings("known"):
        warnings.warn("known here", stacklevel=1)
        warnings.warn("other", stacklevel=1)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(warnings.warn, "known elsewhere")
    warnings.warn("known later", stacklevel=1)
    assert [str(one.message) for one in recwarn] == ["other", "known elsewhere", "known later"]


def test_fits_in_several_threads_leave_the_filters_alone():
    df = pd.DataFrame({"ds": range(60), "y": np.random.default_rng(0).random(60)})
    seen, together = [], threading.Barrier(3)

    def fit(_):
        def look(fraction):
            seen.append(list(warnings.filters))

        together.wait()
        te.Forecaster(2, model="linear", steps=50, progress=look).fit(df)

    te.Forecaster(2, model="linear", steps=1).fit(df)  # a first import may add filters
    before = list(warnings.filters)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(fit, range(3)))
    assert seen
    assert all(filters == before for filters in [*seen, warnings.filters])
