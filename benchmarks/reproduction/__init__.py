"""The experiments of the two papers. `papers.py` runs them."""
