"""What this machine has seen of an agent's logs. A chain cannot show that its newest end was cut off; this can."""

from pathlib import Path

import msgspec

from lastgood.base import versioned_json
from lastgood.base.home import Home
from lastgood.config.settings import Agent


class SeenHead(msgspec.Struct, frozen=True):
    seq: int
    digest: str


class SeenHeads(versioned_json.Versioned, frozen=True, kw_only=True):
    owner: str
    #: The whole key log, so that no vault can bring back a revoked key by hiding a record.
    keys: tuple[tuple[int, bytes], ...] = ()
    #: The newest record seen, by vault and then by log.
    marks: dict[str, dict[str, SeenHead]] = {}


def file_of(home: Home, name: str) -> Path:
    return home.state / "seen" / f"{name}.json"


def recall(home: Home, agent: Agent) -> SeenHeads:
    """What this machine last saw of an agent's logs. Empty if it saw another owner's."""
    path = file_of(home, agent.name)
    memory = versioned_json.load(path, SeenHeads, "Delete that file. lastgood then takes the vault as it stands.")
    return memory if memory and memory.owner == agent.owner else SeenHeads(owner=agent.owner)


def keep(home: Home, agent: Agent, before: SeenHeads, after: SeenHeads) -> SeenHeads:
    """Save `after`, unless the file no longer holds `before`: then another process has seen the vault since."""
    if after != before and (not file_of(home, agent.name).exists() or recall(home, agent) == before):
        versioned_json.save(file_of(home, agent.name), after)
    return after
