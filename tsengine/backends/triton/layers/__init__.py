"""Each layer on a tile, forward beside backward."""
