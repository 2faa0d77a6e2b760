"""Where history is stored, behind one small interface.

Each kind of storage has a module, and none of them knows what the objects mean.
"""
