"""Which episodes and starts are drawn, and in what order."""
