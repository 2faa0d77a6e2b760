"""What an agent's state is made of: the places where it lies, its parts, and whose each part is.

The backup, the drill and the restore all see a state through this folder.
"""
