"""Being replaced by `infer` and `cut`."""
