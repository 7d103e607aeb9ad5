"""Takes: chosen fields at chosen offsets from a sample's start."""
