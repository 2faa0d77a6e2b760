"""The kinds of part: plain files, documents, SQLite databases, git repositories and queues.

Each module knows how its kind is measured, and what can be wrong with it.
"""
