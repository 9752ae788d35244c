"""JSON Lines, JSON arrays and JSON messages."""
