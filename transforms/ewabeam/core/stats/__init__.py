"""The kernels of the fold, a family of stats to a file. `core/fold.py` calls those asked for.

Only +, -, *, / and sqrt are used, one row after another for each key. IEEE 754 fixes their
results, which is why the bits are the same on every machine and for every split into batches.

Each kernel passes once over some rows. `slots` has each row's place among the `records`, and `at`
is the word at which the stat's part of a record starts. NaN stands for null.
"""
