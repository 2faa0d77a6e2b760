"""Carrying revocations and credentials into a staged state, or into one that an undo has put back. On the host."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from lastgood.base import durable, text
from lastgood.base.home import Home
from lastgood.base.nofollow import inside
from lastgood.config.settings import Agent, Scope
from lastgood.errors import Blocked
from lastgood.hosts.operations import LONG, Session, command, query
from lastgood.live import file_transfer
from lastgood.live.destinations import Destination
from lastgood.live.differences import live_state
from lastgood.live.folder_listing import describe_stopped
from lastgood.live.restore_scope import RestoreScope, ScopeMatcher
from lastgood.quarantine.quarantine_store import Slot
from lastgood.restore.forward import credentials, editable_document
from lastgood.restore.forward.carrier import UNREADABLE, Carrier, Current, ForwardChange
from lastgood.runtimes.switchboard import without_switches
from lastgood.staging.staged_copy import Staging
from lastgood.state.databases import sqlite_files
from lastgood.state.ownership import Ownership
from lastgood.state.places import Places
from lastgood.state.selection import Selection, Treatment
from lastgood.state.walk import list_tree, selection_for
from lastgood.validate.examiner import Contents


def watched_in(agent: Agent, contents: Contents, part: RestoreScope) -> list[bytes]:
    """The files that go back and may hold revocations or credentials, less any credential asked for by its path."""
    sorter, carrier = ScopeMatcher(agent, part), Carrier(agent, Path())
    taken = ((path, entry) for path, entry in contents.files.items() if sorter.takes(path, entry))
    return [
        path
        for path in carrier.watched(taken, contents.ownership(agent))
        if not (sorter.names_exactly(path) and carrier.credentials.is_saved_credential(path))
    ]


@query("forward.watched", LONG)
def watched(session: Session, agent: Agent, restore_id: str, part: RestoreScope) -> list[bytes]:
    return watched_in(agent, Staging(agent, restore_id).contents(), part)


@query("forward.compare", LONG)
def compare_with_live(
    session: Session, agent: Agent, places: tuple[Destination, ...], old: dict[bytes, Current], doubtful: list[bytes]
) -> dict[bytes, ForwardChange]:
    """How each readable live file differs from its `old` version. No live credential leaves the host."""
    carrier, live = Carrier(agent, session.home.cache), live_state(agent, session.home, places)
    current = {path: carrier.read(path, live.inside(path), is_doubtful=path in doubtful) for path in old}
    return {path: carrier.compare(path, old[path], now) for path, now in current.items() if now}


@query("forward.members", LONG)
def live_members(session: Session, agent: Agent, paths: list[bytes]) -> dict[bytes, Current]:
    """Who may use an agent that moves away from this host. Its credentials stay here."""
    carrier, live = Carrier(agent, session.home.cache), live_state(agent, session.home, ())
    current = {path: carrier.read(path, live.inside(path)) for path in paths}
    return {path: Current(members=now.members) for path, now in current.items() if now}


class Carried(msgspec.Struct, frozen=True):
    changes: list[ForwardChange]
    #: The files of which no newer version could be read.
    unread: list[bytes]


@command("forward.carry", LONG)
def carry_into_staging(
    session: Session,
    agent: Agent,
    restore_id: str,
    places: tuple[Destination, ...],
    paths: list[bytes],
    doubtful: list[bytes],
    given: dict[bytes, Current],
) -> Carried:
    """Brings the staged `paths` up to date: from the version that is `given`, or else from the live file."""
    staging, carrier = Staging(agent, restore_id), Carrier(agent, session.home.cache)
    live, carried = live_state(agent, session.home, places), Carried([], [])
    staging.update(edited=True)
    for path in paths:
        current = given.get(path) or carrier.read(path, live.inside(path), is_doubtful=path in doubtful)
        file = inside(staging.files, path)
        if current is None:
            carried.unread.append(path)
        elif file and carrier.read(path, file) is None and current.content is None:
            # A list that nobody can read admits nobody.
            continue
        elif file and file.is_file():
            try:
                carried.changes.append(carrier.carry(path, file, current))
            except UNREADABLE as error:
                raise Blocked(
                    f"Could not keep the revocations and credentials in {text.printable(path)}: "
                    f"{sqlite_files.unquoted(error)}.",
                    "Someone who was removed could get back in. Mend that in the staged state, and continue.",
                ) from error
    return carried


def carry_into_undone(
    agent: Agent, home: Home, back: Places, undone: Slot, lost: Sequence[ForwardChange]
) -> tuple[list[ForwardChange], list[str]]:
    """Brings the state that is `back` up to date from the `undone` one.

    `lost` tells who had left only by the restore.
    Returns what was carried, and the files that could not be brought up to date.
    """
    carrier, newer, changes, failed = Carrier(agent, home.cache), undone.state(), [], []
    entries = describe_stopped(newer, selection_for(agent, home), home, thoroughly=False)
    ownership, spared = Ownership.of_entries(agent, entries, (), {}), {change.path: change.added for change in lost}
    for path in carrier.watched(((placed.path, placed.entry) for placed in entries), ownership):
        current, file = carrier.read(path, newer.inside(path)), back.writable(path)
        if current and current.content is None and file and file.is_file():
            try:
                changes.append(carrier.carry(path, file, current, spared.get(path, ())))
            except UNREADABLE:
                failed.append(text.printable(path))
    return [*changes, *_carry_credential_files(agent, back, undone)], failed


def _carry_credential_files(agent: Agent, back: Places, undone: Slot) -> list[ForwardChange]:
    """Copies newer credential files over, saved or not. Each older one stays in the entry, under `superseded`."""
    newer, changes, saved = undone.state(), [], credentials.Credentials(agent)
    selection = Selection(Scope(credentials=agent.credentials, lookalikes=agent.lookalikes, include=agent.include))
    for listed in list_tree(newer, Selection(Scope(exclude=agent.exclude, junk=agent.junk))):
        path, status, source = listed.path, listed.status, newer.file(listed.path)
        if not listed.is_file or listed.verdict is not Treatment.KEEP:
            continue
        is_left_out = selection.settled(selection.verdict(path, False), bytes(source)) is Treatment.CREDENTIAL
        target = back.writable(path)
        if not (is_left_out or saved.is_saved_credential(path)) or target is None or path.endswith(b"-closed"):
            continue
        data = without_switches(source) if status.st_size <= editable_document.LARGEST_BYTES else None
        if data is None or not credentials.is_intact(path, data) or (target.is_file() and target.read_bytes() == data):
            continue
        if target.is_file():
            if target.stat().st_mtime_ns > status.st_mtime_ns:
                continue
            durable.make_folders((superseded := undone.folder / "superseded" / os.fsdecode(path)).parent)
            durable.write(superseded, target.read_bytes())
        file_transfer.put_like(source, target, data)
        changes.append(ForwardChange(path, credentials=("",)))
    return changes
