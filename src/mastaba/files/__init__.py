"""Read tables, write outputs, save and load models."""
