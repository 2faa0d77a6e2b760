"""Deciding what a restore replaces, from which snapshots, and what that costs.

Planning changes nothing, and runs while the agent does.
"""
