"""Checking and preparing the staged state, on the agent's host."""

import apsw

from lastgood import durable, text
from lastgood.hosts.operations import LONG, Session, command
from lastgood.progress import Tick
from lastgood.proof import examining
from lastgood.proof.indexes import IndexReport, IndexState
from lastgood.recovery import held_work, losses, quarantine
from lastgood.recovery.live import bytes_below
from lastgood.recovery.places import inside, writable
from lastgood.recovery.staging import Staging
from lastgood.settings import Agent
from lastgood.snapshots.tree import Kind
from lastgood.snapshots.walking import selection_for


@command("validation.check", LONG)
def check(session: Session, agent: Agent, restore_id: str) -> examining.Examination:
    staging = Staging(agent, restore_id)
    as_written = not staging.status().edited
    return examining.examine(staging.files, staging.contents(), agent, session.progress, as_written=as_written)


@command("validation.reject", LONG)
def reject(session: Session, agent: Agent, restore_id: str, reason: str) -> quarantine.QuarantineEntry:
    staging = Staging(agent, restore_id)
    count, size = bytes_below(staging.files)
    label = quarantine.Label(
        cause=quarantine.Cause.FAILED_VALIDATION,
        reason=reason,
        time=text.now(),
        restore=restore_id,
        files=count,
        bytes=size,
    )
    return quarantine.take_in(staging.places, staging.files, label)


@command("validation.hold_work", LONG)
def hold_work(session: Session, agent: Agent, restore_id: str) -> list[held_work.Held]:
    return held_work.hold_work(agent, Staging(agent, restore_id))


@command("validation.compare", LONG)
def compare(session: Session, agent: Agent, restore_id: str) -> losses.Losses:
    staging = Staging(agent, restore_id)
    session.progress(Tick("Comparing with the live state"))
    selection = selection_for(agent, session.home)
    return losses.compare(staging.places.root, selection, staging.contents().entries, staging.fresh_scratch())


@command("validation.rebuild", LONG)
def rebuild(session: Session, agent: Agent, restore_id: str) -> dict[str, examining.Mending]:
    staging = Staging(agent, restore_id)
    staging.update(edited=True)
    reports = {}
    for placed in staging.contents().entries:
        path = inside(staging.files, placed.path)
        if placed.entry.kind is Kind.DATABASE and path:
            name = text.printable(placed.path)
            session.progress(Tick(f"Checking the indexes of {name}"))
            try:
                with writable(path.parent):
                    reports[name] = examining.mend_database(path, placed.path, agent, always_refill=True)
            except apsw.ReadOnlyError:
                reports[name] = examining.Mending(
                    [IndexReport("any index", IndexState.UNCHECKED, "the file is read-only")], ""
                )
    durable.sync_file_system(staging.folder)
    return reports
