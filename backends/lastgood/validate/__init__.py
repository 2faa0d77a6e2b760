"""The examination of a state: whether each part is sound, and whether anything has gone missing.

The same code examines a snapshot, a staged copy and the live state.
"""
