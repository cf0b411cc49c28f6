"""What is decided once for all shards: how rows are parsed, and the shared models."""
