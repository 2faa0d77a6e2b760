"""Putting the staged state in the place of the live one, and back again, on the agent's host.

The staged folder moves into the quarantine slot first, and then changes places with the root in one rename. So at
every instant the root is whole, old or new, and the old state is either live or listed in quarantine. A root that
cannot be renamed, such as a mount point, is emptied and filled instead, and a rerun finishes that. The
places outside the root follow it.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from lastgood import durable, locks, stored, text
from lastgood.errors import Refused, explained
from lastgood.holding.items import Item
from lastgood.holding.judging import left_behind
from lastgood.holding.ledger import Ledger
from lastgood.hosts.operations import LONG, MINUTE, Session, command, query
from lastgood.progress import Tick
from lastgood.recovery import destinations, live, place_swap, quarantine
from lastgood.recovery.carrying import carry_over, move
from lastgood.recovery.destinations import Destination
from lastgood.recovery.holders import find_holders
from lastgood.recovery.quarantine import Cause, QuarantineEntry, Slot
from lastgood.recovery.staging import Staging
from lastgood.recovery.work_area import WorkArea, copy_owner, plain_id
from lastgood.settings import Agent
from lastgood.state.owner import Owner
from lastgood.state.places import Places


class Promoted(msgspec.Struct, frozen=True, kw_only=True):
    #: None if there was no live state.
    quarantined: QuarantineEntry | None
    carried: tuple[str, ...]
    not_carried: tuple[str, ...]


class _Undoing(stored.Versioned, frozen=True, kw_only=True):
    slot: str
    #: Of the folder that goes back.
    inode: int | None


@contextmanager
def _replacing(session: Session, agent: Agent) -> Iterator[WorkArea]:
    area = WorkArea(agent)
    lock = locks.exclusive(session.home.lock_file(agent.name, "state"), f"A backup or restore of '{agent.name}'", 600)
    with lock, explained(f"replace {area.root}"):
        yield area


@query("promotion.has_begun", MINUTE)
def has_begun(session: Session, agent: Agent, restore_id: str) -> bool:
    """Whether the live state has been touched."""
    staging = Staging(agent, restore_id)
    if not (staging.folder / "status.json").exists() or not (slot_id := staging.status().slot):
        return False
    slot = Slot(staging.area, slot_id)
    return not slot.holds_staged_state and (slot.files.exists() or not staging.files.exists())


@command("promotion.promote", LONG)
def promote(
    session: Session, agent: Agent, restore_id: str, source: str, kept: list[bytes], places: tuple[Destination, ...]
) -> Promoted:
    """`kept` are live files that take the place of the snapshot's."""
    staging = Staging(agent, restore_id)
    with _replacing(session, agent) as area:
        root, status = area.root, staging.status()
        slot = Slot(area, status.slot or staging.update(slot=quarantine.new_id()).slot or "")
        contents = staging.contents()
        not_carried = []
        if slot.holds_staged_state:
            durable.rename(slot.files, staging.files)
        if staging.files.exists() and not slot.files.exists():
            not_carried = _make_ready(session, agent, staging, slot, kept, places)
        if staging.files.exists() and root.exists() and not slot.files.exists():
            label = quarantine.label_for(root, Cause.REPLACED, f"Replaced by {source}.", restore_id)
            label = msgspec.structs.replace(label, places=place_swap.as_they_are(root, places))
            slot.put_label(msgspec.structs.replace(label, staged_inode=None if area.in_place else status.inode))
            if not area.in_place:
                _exchange(staging.files, slot, root)
        if staging.files.exists():
            if root.exists():
                _swap_contents(area, staging.files, slot)
            else:
                move(staging.files, root)
        elif not (area.in_place or slot.files.exists() or (root.exists() and root.stat().st_ino == status.inode)):
            raise Refused(f"The staged state in {staging.folder} is gone.", "Run the step 'restore' again.")
        place_swap.swap_in(slot, places)
        if root.stat().st_uid == os.geteuid() or os.geteuid() == 0:
            root.chmod(contents.entries[0].entry.mode)
        Ledger(area).adopt(staging)
        session.progress(Tick("Hashing the replaced state"))
        entry = slot.seal() if slot.files.exists() else None
    return Promoted(
        quarantined=entry,
        carried=tuple(map(text.printable, staging.status().carried)),
        not_carried=tuple(map(text.printable, not_carried)),
    )


def _make_ready(
    session: Session, agent: Agent, staging: Staging, slot: Slot, kept: list[bytes], places: tuple[Destination, ...]
) -> list[bytes]:
    """All that comes before the first change to the live state. Returns what could not be carried over."""
    root, contents, not_carried = staging.area.root, staging.contents(), []
    outgoing, top = destinations.outgoing(root, places), contents.entries[0].entry
    destinations.require_unchanged(
        agent, session.home, Owner.of(root) if root.exists() else Owner(top.uid, top.gid), places
    )
    if not staging.status().detached:
        session.progress(Tick("Carrying over what backups leave out"))
        sources = live.left_out(agent, session.home, contents.notes, places) | {
            path: outgoing.file(path) for path in kept
        }
        not_carried = carry_over(agent, staging, sources, replacing=kept) if sources else []
    _require_unused(outgoing)
    if places:
        place_swap.detach(staging, places)
        place_swap.bring(staging, slot, places)
        _require_unused(outgoing)
    if outgoing.outside and not root.exists():
        # What lies at the places needs an entry in quarantine, and every entry has a root.
        root.mkdir(0o700)
        copy_owner(staging.files.stat(), root)
    return not_carried


def _require_unused(state: Places) -> None:
    if holders := find_holders(state).found:
        raise Refused(
            f"The state is in use again: {text.some([*map(str, holders)])}.",
            "Stop that, and whatever restarts it, then run this step again. The live state is untouched.",
        )


def _exchange(staged: Path, slot: Slot, root: Path) -> None:
    for folder in (root, staged):
        _unlock(folder)
    durable.rename(staged, slot.files)
    if not durable.exchange(slot.files, root):
        # On such a file system the root is absent for an instant.
        durable.rename(slot.files, staged)
        durable.rename(root, slot.files)


def _swap_contents(area: WorkArea, incoming: Path | None, slot: Slot) -> None:
    emptied = slot.folder / "emptied"
    if not emptied.exists():
        durable.make_folders(slot.files)
        _move_contents(area.root, slot.files, area.folder)
        durable.write(emptied, b"")
    if incoming and incoming.exists():
        _move_contents(incoming, area.root, area.folder)
        incoming.rmdir()


def _move_contents(source: Path, target: Path, spared: Path) -> None:
    _unlock(source)
    for child in sorted(source.iterdir()):
        if child in spared.parents or (target / child.name) in spared.parents:
            durable.make_folders(target / child.name)
            _move_contents(child, target / child.name, spared)
            if child not in spared.parents:
                child.rmdir()
        elif child != spared and not (child.name == "lost+found" and source in spared.parents):
            move(child, target / child.name)
    for folder in (source, target):
        durable.sync_folder(folder)


def _unlock(folder: Path) -> None:
    """A folder must be writable to move, since its '..' changes."""
    if not os.access(folder, os.W_OK):
        folder.chmod(folder.stat().st_mode | 0o200)


class Undone(msgspec.Struct, frozen=True):
    #: Where the restored state now lies.
    entry: QuarantineEntry
    #: The work that was released into it, and the work that it had accepted.
    released: list[Item]
    offered: list[Item]


@query("promotion.require_replaced", MINUTE)
def require_replaced(session: Session, agent: Agent, replaced_id: str | None) -> None:
    if replaced_id and not Slot(WorkArea(agent), replaced_id).files.exists():
        raise Refused("The state that this restore replaced is no longer in quarantine.", "Nothing was changed.")


@command("promotion.undo", LONG)
def undo(
    session: Session, agent: Agent, restore_id: str, replaced_id: str | None, places: tuple[Destination, ...]
) -> Undone:
    with _replacing(session, agent) as area:
        root, old = area.root, Slot(area, replaced_id).files if replaced_id else None
        file = area.folder / f"undo-{plain_id(restore_id)}.json"
        plan = stored.load(file, _Undoing, "Look at the root and the quarantine before you delete that file.")
        if plan is None:
            require_replaced.function(session, agent, replaced_id)
            destinations.require_unchanged(agent, session.home, Owner.of(root), places)
            _require_unused(destinations.outgoing(root, places))
            plan = _Undoing(slot=quarantine.new_id(), inode=old.stat().st_ino if old else None)
            label = quarantine.label_for(root, Cause.UNDONE, "A restored state, undone.", restore_id)
            Slot(area, plan.slot).put_label(msgspec.structs.replace(label, places=place_swap.as_they_are(root, places)))
            stored.save(file, plan)
        slot = Slot(area, plan.slot)
        is_back = root.exists() and root.stat().st_ino == plan.inode
        if old and not (is_back or area.in_place or slot.files.exists()):
            _unlock(root)
            is_back = durable.exchange(old, root)
        if is_back and old and old.exists():
            move(old, slot.files)
        elif not is_back:
            _swap_contents(area, old, slot)
        place_swap.swap_back(slot, Slot(area, replaced_id) if replaced_id else None, places)
        ledger = Ledger(area)
        released = ledger.take_back(restore_id)
        return Undone(slot.seal(), released, ledger.offer(left_behind(agent, slot.state(), session.home, restore_id)))
