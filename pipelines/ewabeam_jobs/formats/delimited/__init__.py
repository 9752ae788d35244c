"""CSV and other separated values."""
