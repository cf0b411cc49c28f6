"""The parts of training, in which one program takes one model through the whole loop."""
