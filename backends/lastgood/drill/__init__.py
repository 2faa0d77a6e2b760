"""Proving a snapshot by restoring it to a scratch folder and reading all of it.

A drill never starts the agent.
"""
