"""Logs: readings of points, at any times and in any number of files, kept as written and put on a grid of rows."""
