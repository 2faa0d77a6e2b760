"""Seeded abuse of the whole product. `make torture` runs all of it, and test_torture.py a slice."""
