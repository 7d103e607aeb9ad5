"""From features to tokens."""
