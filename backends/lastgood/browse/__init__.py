"""Looking into snapshots and the live state: their files, tables and differences.

The only thing here that writes is bringing one file back.
"""
