"""Times as files write them, and the instants that they stand for. Nothing here guesses."""
