"""The limits on a network's size."""

MAX_WINDOW = 8192
MAX_WIDTH = 4096
MAX_LAYERS = 64
