"""Putting the staged state in the place of the live one, on the agent's host.

The staged folder moves into the quarantine slot first, and then changes places with the root in one rename. So
at every instant the root is whole, old or new, and the old state is either live or listed in quarantine.
"""

import os
import stat
from pathlib import Path

import msgspec

from lastgood import durable, locks, text
from lastgood.errors import Refused, explained
from lastgood.hosts.operations import LONG, MINUTE, Session, command
from lastgood.progress import Tick
from lastgood.recovery import live, quarantine
from lastgood.recovery.carrying import carry_over
from lastgood.recovery.holders import find_holders
from lastgood.recovery.places import Places, copy_owner, inside, writable
from lastgood.recovery.quarantine import Cause, Label, QuarantineEntry, Slot
from lastgood.recovery.staging import Staging
from lastgood.settings import Agent


class Promoted(msgspec.Struct, frozen=True, kw_only=True):
    #: None if there was no live state.
    quarantined: QuarantineEntry | None
    carried: tuple[str, ...]
    not_carried: tuple[str, ...]


@command("promotion.promote", LONG)
def promote(session: Session, agent: Agent, restore_id: str) -> Promoted:
    staging = Staging(agent, restore_id)
    root = staging.places.root
    lock = locks.exclusive(session.home.lock_file(agent.name, "state"), f"A backup or restore of '{agent.name}'")
    with lock, explained(f"replace {root}"):
        status = staging.status()
        if status.slot is None:
            status = staging.update(slot=quarantine.new_id())
        slot = Slot(staging.places, status.slot or "")
        contents = staging.contents()
        not_carried = []
        if slot.holds_staged_state:
            durable.rename(slot.files, staging.files)
        if staging.files.exists():
            if root.exists() and not slot.files.exists():
                session.progress(Tick("Carrying over what backups leave out"))
                paths = [found.path for found in live.left_out(agent, session.home, contents.notes)]
                not_carried = carry_over(agent, staging, paths)
                _quarantine_live(staging, slot, f"Replaced by snapshot {contents.seq}.")
            if staging.files.exists():
                _unlock(staging.files)
                durable.rename(staging.files, root)
        elif not (root.exists() and root.stat().st_ino == status.inode):
            raise Refused(f"The staged state in {staging.folder} is gone.", "Run the step 'restore' again.")
        root.chmod(contents.entries[0].entry.mode)
        if slot.files.exists():
            slot.put_label(msgspec.structs.replace(slot.label(), staged_inode=None))
    return Promoted(
        quarantined=slot.describe() if slot.files.exists() else None,
        carried=tuple(map(text.printable, staging.status().carried)),
        not_carried=tuple(map(text.printable, not_carried)),
    )


def _quarantine_live(staging: Staging, slot: Slot, reason: str) -> None:
    root = staging.places.root
    count, size = live.bytes_below(root)
    if holders := find_holders(root).found:
        raise Refused(
            f"The state is in use again: {text.some([*map(str, holders)])}.",
            "Stop that, and whatever restarts it, then run this step again. The live state is untouched.",
        )
    slot.put_label(
        Label(
            cause=Cause.REPLACED,
            reason=reason,
            time=text.now(),
            restore=staging.restore_id,
            files=count,
            bytes=size,
            staged_inode=staging.status().inode,
        )
    )
    _unlock(root)
    _unlock(staging.files)
    durable.rename(staging.files, slot.files)
    if not durable.exchange(slot.files, root):
        # On such a file system the root is absent for an instant. A rerun finishes the move.
        durable.rename(slot.files, staging.files)
        durable.rename(root, slot.files)


def _unlock(folder: Path) -> None:
    """A folder must be writable to move, since its '..' changes."""
    if not os.access(folder, os.W_OK):
        folder.chmod(folder.stat().st_mode | stat.S_IWUSR)


@command("promotion.write_briefing", 10 * MINUTE)
def write_briefing(session: Session, agent: Agent, documents: dict[str, str]) -> list[str]:
    """`documents` gives the text for each file name ending."""
    root = Places(agent).root
    folder = inside(root, os.path.dirname(agent.briefing))
    if folder is None:
        raise Refused(f"The place of the briefing, {agent.briefing}, lies behind a link.", "Remove that link.")
    paths = [folder / (os.path.basename(agent.briefing) + ending) for ending in documents]
    with explained("write the briefing"), writable(folder):
        for path, document in zip(paths, documents.values(), strict=True):
            durable.write(path, document.encode(), mode=0o644)
            copy_owner(folder.stat(), path)
    return [text.printable(bytes(path)) for path in paths]
