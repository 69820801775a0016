"""Kernels, the two solvers and threads. Knows only arrays."""
