"""Weights: their products with a tile's values, and their gradients."""

from tsengine.backends.triton.products.base import Matrix, Product, Products
from tsengine.backends.triton.products.choice import bias_of, biased, held, loading, matrix_of
from tsengine.backends.triton.products.gradients import AffineGradients
from tsengine.backends.triton.products.streamed import Patches

__all__ = [
    "AffineGradients",
    "Matrix",
    "Patches",
    "Product",
    "Products",
    "bias_of",
    "biased",
    "held",
    "loading",
    "matrix_of",
]
