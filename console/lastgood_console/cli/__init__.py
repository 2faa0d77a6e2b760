"""The command line. Each command imports the engine itself, so that `--help` need not."""

from lastgood_console.cli import (
    backups,
    demo,
    keys,
    machines,
    proof,
    restoring,
    schedule,
    set_aside,
    setting_up,
    vaults,
    world,
)
from lastgood_console.cli.root import lastgood, main

__all__ = [
    "backups",
    "demo",
    "keys",
    "lastgood",
    "machines",
    "main",
    "proof",
    "restoring",
    "schedule",
    "set_aside",
    "setting_up",
    "vaults",
    "world",
]
