"""Importing a Keras model, by tracing a stand-in that does the same in torch."""
