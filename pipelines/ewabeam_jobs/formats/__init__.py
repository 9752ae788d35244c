"""Bytes to Arrow cells, and cells to typed rows, in a form that is already known."""
