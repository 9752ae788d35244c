"""Kernels that split and join plain text faster than Arrow, with the same results."""
