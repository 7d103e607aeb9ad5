"""The live history of an acting policy."""
