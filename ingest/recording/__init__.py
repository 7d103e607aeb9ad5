"""Episodes and fragments from running environments."""
