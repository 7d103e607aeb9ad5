"""Streams of windows."""
