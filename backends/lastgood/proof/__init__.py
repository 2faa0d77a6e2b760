"""Showing that what the vault holds is whole."""
