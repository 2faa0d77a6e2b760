"""The command line. Each command imports the engine itself, so that `--help` need not."""

from lastgood_console.cli import backups, demo, machines, restoring
from lastgood_console.cli.root import lastgood, main

__all__ = ["backups", "demo", "lastgood", "machines", "main", "restoring"]
