"""The files of a lake, and its commits. docs/format.md describes them."""
