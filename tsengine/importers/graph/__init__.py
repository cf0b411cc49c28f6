"""The graph that a trace builds, and its way to a list of layers."""
