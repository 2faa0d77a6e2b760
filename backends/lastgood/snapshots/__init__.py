"""Turning a folder into blocks and packs, and back."""
