"""The operations of a restore that run on the agent's host.

Each of them can be run again after a kill.
"""
