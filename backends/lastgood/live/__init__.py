"""The live state and the work area beside it, on the agent's host.

This folder looks, compares and takes locks, and leaves the replacing to `restore`.
"""
