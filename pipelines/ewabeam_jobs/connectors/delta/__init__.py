"""Delta Lake tables: files that a folder would hold, and a log that swaps them atomically."""
