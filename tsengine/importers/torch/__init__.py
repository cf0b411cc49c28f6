"""Importing a torch module, by tracing it with `torch.export`."""
