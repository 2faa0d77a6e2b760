"""Keeping vaults whole, level and no larger than they need be."""
