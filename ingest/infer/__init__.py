"""Every guess and every threshold: evidence is counted, and then a plan is decided."""
