"""The members of an ensemble: classical methods and networks, and their training."""
