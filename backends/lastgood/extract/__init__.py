"""A snapshot's way back from packs to files.

`extract`, the drill and the restore all read and write snapshots through this folder.
"""
