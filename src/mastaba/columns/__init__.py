"""A column's kind, and its cells as numbers."""
