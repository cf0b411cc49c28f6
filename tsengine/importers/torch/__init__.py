"""Importing a torch module, by tracing a copy of it."""
