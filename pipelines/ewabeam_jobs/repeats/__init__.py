"""Rows that several files hold, or several editions of one file, count once."""
