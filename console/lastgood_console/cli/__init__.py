"""The command line. Each command imports the engine itself, so that `--help` need not."""

from lastgood_console.cli import (
    backups,
    browsing,
    completing,
    demo,
    keys,
    machines,
    proof,
    restoring,
    reviewing,
    schedule,
    set_aside,
    setting_up,
    vaults,
    world,
)
from lastgood_console.cli.root import lastgood, main

completing.add_to(lastgood)

__all__ = [
    "backups",
    "browsing",
    "demo",
    "keys",
    "lastgood",
    "machines",
    "main",
    "proof",
    "restoring",
    "reviewing",
    "schedule",
    "set_aside",
    "setting_up",
    "vaults",
    "world",
]
