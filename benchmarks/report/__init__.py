"""The results file, and the tables, chart and comparison made from it."""
