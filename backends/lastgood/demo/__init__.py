"""The demo: a few small, real agents with weeks of history, and an incident to recover one of them from.

The tests use the same agent.
"""
