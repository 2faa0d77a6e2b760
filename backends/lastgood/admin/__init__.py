"""Keeping an agent protected: set-up, keys, the schedule and the care of vaults.

Nothing here changes the agent's state.
"""
