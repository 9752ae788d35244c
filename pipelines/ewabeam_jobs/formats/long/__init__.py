"""`--long`: each field that holds a number or on/off is a series of its own."""
