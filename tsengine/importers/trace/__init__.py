"""Follows a model's tensors through torch's ops, as indices into a graph of nodes."""
