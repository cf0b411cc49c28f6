"""Each layer's forward and backward pass on a tile. Every module here is imported, and its
subclasses of `Layer` implement the stages of the same name."""

from importlib import import_module
from pkgutil import iter_modules

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
