"""One HTML file with pictures of the readings and their averages."""
