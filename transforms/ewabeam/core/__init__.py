"""The maths: the kernel, the keys, their records and the order of rows. No Beam."""
