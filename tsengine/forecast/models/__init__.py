"""The members of an ensemble: statistical methods and networks, and their training."""
