"""Each layer on a tile, forward and backward."""
