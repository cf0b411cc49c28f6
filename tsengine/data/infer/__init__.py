"""Inferring column roles, column types and the decimal mark."""
