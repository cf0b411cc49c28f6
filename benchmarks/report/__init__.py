"""A results file, and all that is made from it."""
