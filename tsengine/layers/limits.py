"""The limits on a network's size."""

MAX_WINDOW = 8192
MAX_WIDTH = 4096
MAX_LAYERS = 2048
#: In the outputs of all layers together, for one sequence.
MAX_VALUES = 1 << 31
#: Of those, the ones that are copied into another order, for which there are index tables.
MAX_REARRANGED = 1 << 25
