"""A small real agent, and an incident to recover it from."""
