"""A small real agent, and an incident to recover it from.

The tests use the same agent.
"""
