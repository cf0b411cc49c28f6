"""From a frame to a forecast frame with one fitted network, at two sizes.

python -m benchmarks.frames
"""

import time

import numpy as np
import pandas as pd

import tsengine as te

LENGTH, H = 200, 28


def sales(series: int) -> pd.DataFrame:
    generator = np.random.default_rng(0)
    values = generator.normal(50, 3, (series, LENGTH))
    values += generator.uniform(-9, 9, (series, 7))[:, np.arange(LENGTH) % 7]
    ids = pd.Series([f"sku-{number:07}" for number in range(series)]).repeat(LENGTH)
    days = np.tile(pd.date_range("2024-01-01", periods=LENGTH), series)
    return pd.DataFrame({"unique_id": ids.array, "ds": days, "y": values.ravel()}, copy=False)


if __name__ == "__main__":
    forecaster = te.Forecaster(H, model="mlp", progress=False).fit(sales(1000))
    for count in (10_000, 100_000, 1_000_000):
        frame, times = sales(count), []
        for _ in range(3 if count < 10**6 else 1):
            started = time.perf_counter()
            forecaster.predict(frame)
            times.append(time.perf_counter() - started)
        print(f"{count:>9,} series of {LENGTH}: {np.median(times):.2f} s", flush=True)
