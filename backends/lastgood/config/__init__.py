"""The types of the settings, and the reading of the files and patterns that people type.

Nothing here opens a vault or an agent's state.
"""
