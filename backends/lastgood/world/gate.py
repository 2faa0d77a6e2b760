"""Whether the agent may act. This adds to `Observations.gate` the checks that need the agent's settings."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from lastgood.base.home import Home
from lastgood.base.nofollow import inside
from lastgood.base.text import printable
from lastgood.config.settings import Agent
from lastgood.hosts.operations import MINUTE, Session, query
from lastgood.observations import Gate, Observations
from lastgood.state.discovery import find_places
from lastgood.state.walk import real_root
from lastgood.world import probes
from lastgood.world.beliefs import BeliefCheck, agrees
from lastgood.world.facts import store_of
from lastgood.world.probe_values import ABSENT


class GateStatus(msgspec.Struct, frozen=True):
    gate: Gate
    #: A sentence for each thing that the gate rests on, and that is not there.
    missing: tuple[str, ...]

    def as_json(self) -> dict[str, object]:
        return self.gate._asdict() | {"missing": self.missing}


class _Briefing(msgspec.Struct):
    audit: BeliefCheck


@query("gate.status", MINUTE)
def status(session: Session, agent: Agent) -> GateStatus:
    return status_of(agent, session.home)


def status_of(agent: Agent, home: Home) -> GateStatus:
    root = real_root(agent)
    with store_of(agent) as store:
        gate = store.gate()
        missing = store.missing() or [
            *_required_paths(agent, root, home),
            *_probed_paths(agent, root, store),
            *_unanswered_briefing(agent, root, gate),
        ]
    return GateStatus(gate._replace(is_open=gate.is_open and not missing), tuple(map(printable, missing)))


def _required_paths(agent: Agent, root: Path, home: Home) -> Iterator[str]:
    for path in dict.fromkeys(pattern.partition(":")[0].strip("/") for pattern in agent.required):
        if not any(file.exists() for file in root.glob(path)):
            state = find_places(agent, home)
            if not (state.glob(path) or state.glob(f"{path}/**/*")):
                yield f"{path} is required, and gone."


def _probed_paths(agent: Agent, root: Path, store: Observations) -> Iterator[str]:
    believed = {fact.key for fact in store.facts() if not fact.stale and agrees(fact.value, "present")}
    wanted = [probe for probe in agent.probes if probe.kind == "path" and probe.key in believed]
    for key, value in probes.run_probes(wanted, root, []).items():
        if value == ABSENT:
            yield f"The path recorded as '{key}' is gone."


def _unanswered_briefing(agent: Agent, root: Path, gate: Gate) -> list[str]:
    file = inside(root, f"{agent.briefing}.json")
    if not gate.briefing and file and file.is_file():
        with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
            if msgspec.json.decode(file.read_bytes(), type=_Briefing).audit.to_confirm:
                return ["The record of whether the last briefing was confirmed is gone."]
    return []
