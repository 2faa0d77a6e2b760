"""The kinds of part, with a module for each: plain files, schedules, git repositories and SQLite databases.

Each measures its parts through `interface.PartReader`, and knows what can be wrong with one.
"""
