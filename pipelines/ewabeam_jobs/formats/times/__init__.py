"""Times in text and numbers, as nanoseconds."""
