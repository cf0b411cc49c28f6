"""Importing a Keras model, layer by layer."""
