"""One agent, opened for one task: its settings, keys, host, vaults and ledger.

The databases in lastgood's own home belong here too.
"""
