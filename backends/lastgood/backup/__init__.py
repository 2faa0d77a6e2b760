"""A block's way from a live file into the vaults, on the agent's host.

`archiver` runs one backup, and the other modules are its stages.
"""
