class UnsupportedModel(ValueError):
    """The model computes something that the engine's layers cannot."""


def require(**settings: tuple[object, object]) -> None:
    """Each setting is a pair: the model's value, and the one that the engine has."""
    for name, (seen, supported) in settings.items():
        if seen != supported:
            raise UnsupportedModel(
                f"it has {name}={seen!r}, and the engine only {name}={supported!r}"
            )
