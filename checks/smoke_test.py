"""Runs this environment's `tsengine forecast` in the current folder, and checks the forecast."""

import csv
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import tsengine

WEEK = (10, 12, 15, 19, 30, 42, 25)
DAYS, STORES = 20 * len(WEEK), (1, 2, 3)


def write_sales(path: Path) -> None:
    rows = [
        f"store {store},{date(2024, 1, 1) + timedelta(day)},{store * WEEK[day % 7] + day % 3}"
        for store in STORES
        for day in range(DAYS)
    ]
    path.write_text("\n".join(["store,date,sales", *rows, ""]))


def main() -> None:
    if not Path(tsengine.__file__).is_relative_to(sys.prefix):
        sys.exit(f"tsengine comes from {tsengine.__file__}, which is outside {sys.prefix}")
    program = Path(sys.prefix, "bin", "tsengine")
    subprocess.run([program, "info", "--check"], check=True)

    write_sales(Path("sales.csv"))
    command = [str(program), "forecast", "sales.csv", "--h", "7", "--level", "80"]
    table = subprocess.check_output(command, text=True)
    forecasts = [float(row["forecast"]) for row in csv.DictReader(table.splitlines())]
    expected = [store * sales + 1 for store in STORES for sales in WEEK]
    if not all(abs(got - wanted) < 2 for got, wanted in zip(forecasts, expected, strict=True)):
        sys.exit(f"the forecasts should be near {expected}, but are {forecasts}")


if __name__ == "__main__":
    main()
