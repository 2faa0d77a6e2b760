"""Opening, copying and mending the SQLite databases of agents.

lastgood's own databases are in `session`.
"""
