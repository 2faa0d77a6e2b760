"""What lastgood knows about each kind of agent, as a profile in TOML.

A module of the same name holds what the profile cannot say as data, and runs on the agent's host.
"""
