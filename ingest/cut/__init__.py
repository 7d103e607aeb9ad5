"""A plan and arrays to episodes. Nothing here guesses."""
