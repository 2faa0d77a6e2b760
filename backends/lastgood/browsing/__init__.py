"""Looking into snapshots: their files, tables and differences."""
