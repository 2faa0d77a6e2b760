"""The command line. Each command imports the engine itself, so that `--help` need not."""

from lastgood_console.cli import (
    backups,
    browse,
    completion,
    demo,
    init,
    keys,
    proof,
    quarantine_and_held,
    restore,
    review,
    schedule,
    servers,
    vaults,
    world,
)
from lastgood_console.cli.root import lastgood, main

completion.add_to(lastgood)

__all__ = [
    "backups",
    "browse",
    "demo",
    "init",
    "keys",
    "lastgood",
    "main",
    "proof",
    "quarantine_and_held",
    "restore",
    "review",
    "schedule",
    "servers",
    "vaults",
    "world",
]
