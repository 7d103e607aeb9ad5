"""A view's calls, done again on an episode that is still going on.

A fit keeps a `Derivation`. From it and a building's names comes a `Graph` of columns; from that and the first
observation, a `Program`, which computes each step. `LiveView` is the face of those, and `probes` hold it to training.
"""
