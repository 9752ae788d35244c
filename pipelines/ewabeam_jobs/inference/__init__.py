"""What a sample of the input shows: its dialect, time format and column roles."""
