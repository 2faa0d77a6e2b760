"""The process that carries out operations on an agent's host.

Where that process is root, this folder gives each operation the rights of the agent's user.
"""
