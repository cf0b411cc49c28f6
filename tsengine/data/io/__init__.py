"""Reading CSV, Parquet and xlsx files, long or wide."""
