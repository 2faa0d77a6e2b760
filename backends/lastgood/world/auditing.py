"""The reconstruction audit, on the agent's host. Beliefs are data: no probe is ever made from one."""

import json
import os
import stat
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import msgspec

from lastgood import durable, observations, processes
from lastgood.errors import Refused, explained
from lastgood.hosts.operations import MINUTE, Session, command, query
from lastgood.observations import Fact
from lastgood.opening import inside
from lastgood.recovery.work_area import copy_owner, writable
from lastgood.settings import Agent, Invariant, Scope
from lastgood.snapshots.selection import Selection, Verdict
from lastgood.snapshots.tree import Note, Remark
from lastgood.snapshots.walking import selection_for, walk
from lastgood.state.discovery import find_places
from lastgood.text import printable
from lastgood.world import looking, pointing, probes
from lastgood.world.beliefs import Audit, Belief, Lesson, Outcome, Rule, agrees
from lastgood.world.environment import observe_environment
from lastgood.world.facts import store_of
from lastgood.world.looking import ABSENT, UNKNOWN


@query("audit.run", 30 * MINUTE)
def audit(session: Session, agent: Agent, assumed: dict[str, str], notes: tuple[Note, ...], briefing: str) -> Audit:
    """`assumed` and `notes` are the snapshot's. The agent's answers count if they are to `briefing`."""
    state = find_places(agent, session.home)
    root = state.root
    with store_of(agent) as store:
        recorded = store.facts()
    facts = {printable(fact.key): fact for fact in recorded if fact.kind not in observations.LESSONS}
    with ThreadPoolExecutor(len(agent.invariants) + 1) as threads:
        statuses = [threads.submit(_status_of, invariant, agent, root) for invariant in agent.invariants]
        probing = threads.submit(probes.run_probes, agent.probes, root, _credential_files(agent, root))
        paths = (found.path for found in walk(state, selection_for(agent, session.home)))
        actual = observe_environment(agent, state, (os.path.dirname(path) for path in paths if path.endswith(b"/HEAD")))
    credentials = [note.path for note in notes if note.remark is Remark.CREDENTIAL]
    assumed = {printable(key): printable(value) for key, value in assumed.items()}
    for path in credentials:
        assumed[key := f"credential {printable(path)}"] = "present"
        actual[key] = (
            "present"
            if (at := state.inside(os.path.dirname(path))) and (at / os.fsdecode(os.path.basename(path))).exists()
            else ABSENT
        )
    actual |= {key: ABSENT for key in assumed if key.startswith("git ") and key not in actual} | probing.result()
    assumed |= {probe.key: value for probe in agent.probes if (value := probes.TAKEN_FOR_GRANTED.get(probe.kind))}
    answers = _answers(root, briefing)
    beliefs = [msgspec.structs.replace(one, answer=answers.get(one.key)) for one in _beliefs(facts, assumed, actual)]
    return Audit(
        beliefs=tuple(sorted(beliefs, key=lambda belief: belief.outcome is Outcome.CONFIRMED)),
        rules=tuple(
            _rule(one, status.result(), facts, actual) for one, status in zip(agent.invariants, statuses, strict=True)
        ),
        lessons=tuple(
            Lesson(one.kind, printable(one.key), printable(one.value))
            for one in recorded
            if one.kind in observations.LESSONS
        ),
        briefing=briefing,
    )


def _credential_files(agent: Agent, root: Path) -> Iterator[Path]:
    selection = Selection(Scope(credentials=agent.credentials + agent.lookalikes))
    for found in walk(root, Selection(Scope(exclude=agent.exclude))):
        is_file = not isinstance(found.status, OSError) and stat.S_ISREG(found.status.st_mode)
        if is_file and selection.verdict(found.path, False) is Verdict.CREDENTIAL:
            yield root / os.fsdecode(found.path)


def _beliefs(facts: dict[str, Fact], assumed: dict[str, str], actual: dict[str, str]) -> Iterator[Belief]:
    # An old response is no belief about the world. It is stale, and that is all.
    held = {key: fact for key, fact in facts.items() if fact.kind != "response" or key in actual}
    for key in held | {key: None for key in assumed if key in actual}:
        believed, now = printable(held[key].value) if key in held else assumed[key], actual.get(key, UNKNOWN)
        if agrees(believed, now) and (key not in held or now != UNKNOWN):
            outcome = Outcome.CONFIRMED
        else:
            outcome = {UNKNOWN: Outcome.UNKNOWN, ABSENT: Outcome.GONE}.get(now, Outcome.CHANGED)
        source, stale = ("observed", held[key].reason) if key in held else ("assumed", "")
        yield Belief(key=key, source=source, believed=believed, actual=now, outcome=outcome, stale=stale)


def _status_of(invariant: Invariant, agent: Agent, root: Path) -> int | None:
    variables = {"LASTGOOD_AGENT": agent.name, "LASTGOOD_ROOT": str(root)}
    command_line = ["/bin/sh", "-c", invariant.command or "true"]
    return processes.run(command_line, root, agent.command_timeout, variables).status


def _rule(invariant: Invariant, status: int | None, facts: dict[str, Fact], actual: dict[str, str]) -> Rule:
    key, wanted = invariant.key or "", invariant.equals or ""
    if invariant.command:
        holds = None if status in (None, 126, 127) else status == 0
    else:
        holds = None if actual.get(key, UNKNOWN) == UNKNOWN else agrees(actual[key], wanted)
    believed = printable(facts[key].value) if key in facts else wanted
    overrules = (
        ""
        if agrees(believed, wanted)
        else f"the belief that {key} is {json.dumps(looking.shortened(believed))}: it must be {wanted}"
    )
    return Rule(name=invariant.name, holds=holds, overrules=overrules)


class _Confirmation(msgspec.Struct):
    briefing: str
    answers: dict[str, str]


def _answers(root: Path, briefing: str) -> dict[str, str]:
    file = inside(root, ".lastgood/confirmation.json")
    with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
        given = msgspec.json.decode(file.read_bytes() if file and file.is_file() else b"", type=_Confirmation)
        if given.briefing == briefing:
            return {key: printable(value) for key, value in given.answers.items()}
    return {}


@command("audit.publish", 10 * MINUTE)
def publish(
    session: Session, agent: Agent, result: Audit, documents: dict[str, str], shown: list[bytes] | None = None
) -> list[str]:
    """Set the gate, and write the briefing. `documents` gives its text for each file name ending.

    A restore gives the locations that its plan has `shown`, and writes to no other place outside the root.
    """
    state = find_places(agent, session.home)
    state = state.with_only(place for place in state.outside.values() if shown is None or place.location in shown)
    root, briefing = state.root, agent.briefing
    if state.writable(f"{briefing}.md") is None:
        briefing = os.path.basename(briefing)
    gate = {
        "format": observations.FORMAT,
        "briefing": result.briefing,
        "open": bool(result.confirmed_by or not result.to_confirm),
        "to_confirm": [belief.key for belief in result.to_confirm],
        "refuted": [belief.key for belief in result.to_confirm if belief.outcome is not Outcome.UNKNOWN],
    }
    # An agent that records nothing has no use for an open gate, and its root is spared the folder.
    wants_gate = not gate["open"] or (root / ".lastgood").exists()
    files = {".lastgood/gate.json": json.dumps(gate)} if wants_gate else {}
    files |= {briefing + ending: document for ending, document in documents.items()}
    with explained("write the briefing"):
        if documents:
            pointing.point_to_briefing(agent, state, state.file(briefing))
        for name, content in files.items():
            folder = state.inside(os.path.dirname(name))
            if folder is None:
                raise Refused(f"The place of {name} lies behind a link.", "Remove that link.")
            if not folder.exists():
                with writable(folder.parent):
                    folder.mkdir()
                copy_owner(folder.parent.stat(), folder)
            with writable(folder):
                durable.write(path := folder / os.path.basename(name), content.encode(), mode=0o644)
                copy_owner(folder.stat(), path)
    return [printable(bytes(state.file(briefing + ending))) for ending in documents]
