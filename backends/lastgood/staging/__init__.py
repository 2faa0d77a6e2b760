"""The copy of a snapshot that waits beside the live state until it takes its place.

The drill's scratch copy is written by the same operations.
"""
