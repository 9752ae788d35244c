"""One source and one sink for each kind of input and output, on every runner."""
