"""Losses that must not become last-good, and ordinary years that must raise no alarm.

The cases come from what happens to agents, and know nothing of the rules by which lastgood judges a snapshot.
"""
