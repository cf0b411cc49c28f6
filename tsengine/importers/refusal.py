class UnsupportedModel(ValueError):
    """The model computes something that the engine's layers cannot."""
