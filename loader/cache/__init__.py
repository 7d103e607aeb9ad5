"""The mapped cache: uncompressed row-major Arrow files derived from a lake."""
