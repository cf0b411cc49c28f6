"""The trainer: one program takes one model through the whole loop."""
