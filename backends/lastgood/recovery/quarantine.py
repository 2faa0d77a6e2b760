"""Whatever a restore replaces or refuses, kept whole.

An entry is a plain folder with a small JSON file beside it. It needs no database, and no lastgood, to be read.
"""

import secrets
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path

import msgspec

from lastgood import durable, stored, text
from lastgood.errors import Damaged
from lastgood.hosts.operations import MINUTE, Session, query
from lastgood.recovery.places import Places, plain_id
from lastgood.settings import Agent


class Cause(StrEnum):
    REPLACED = "replaced"
    FAILED_VALIDATION = "failed validation"
    HELD_WORK = "held work"
    UNKNOWN = "unknown"


class Label(stored.Versioned, frozen=True, kw_only=True):
    cause: Cause
    reason: str
    time: datetime
    restore: str = ""
    files: int = 0
    bytes: int = 0
    #: Set while the folder may still hold the staged state that is about to change places with the live one.
    staged_inode: int | None = None


class QuarantineEntry(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    path: str
    cause: Cause
    reason: str
    time: datetime
    restore: str
    files: int
    bytes: int


class Slot:
    def __init__(self, places: Places, entry_id: str) -> None:
        self.id = entry_id
        self.folder = places.quarantine / plain_id(entry_id)
        self.files = self.folder / "files"
        self._label_file = self.folder / "entry.json"

    def put_label(self, label: Label) -> None:
        stored.save(self._label_file, label)

    def label(self) -> Label:
        try:
            label = stored.load(self._label_file, Label, "")
        except Damaged:
            label = None
        changed = datetime.fromtimestamp(int(self.folder.stat().st_mtime), UTC)
        return label or Label(
            cause=Cause.UNKNOWN, reason="Its label is lost. The files are as they were.", time=changed
        )

    @property
    def holds_staged_state(self) -> bool:
        return self.files.exists() and self.label().staged_inode == self.files.stat().st_ino

    def describe(self) -> QuarantineEntry:
        label = self.label()
        return QuarantineEntry(
            id=self.id,
            path=text.printable(bytes(self.files)),
            cause=label.cause,
            reason=label.reason,
            time=label.time,
            restore=label.restore,
            files=label.files,
            bytes=label.bytes,
        )


def new_id() -> str:
    return f"{text.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def take_in(places: Places, folder: Path, label: Label) -> QuarantineEntry:
    slot = Slot(places, new_id())
    slot.put_label(label)
    folder.chmod(folder.stat().st_mode | 0o700)
    durable.rename(folder, slot.files)
    return slot.describe()


@query("quarantine.list", 10 * MINUTE)
def list_entries(session: Session, agent: Agent) -> list[QuarantineEntry]:
    places = Places(agent)
    slots = [Slot(places, files.parent.name) for files in places.quarantine.glob("[0-9]*/files") if _is_id(files)]
    entries = [slot.describe() for slot in slots if not slot.holds_staged_state]
    return sorted(entries, key=lambda entry: (entry.time, entry.id))


def _is_id(files: Path) -> bool:
    return files.parent.name.replace("-", "").isalnum() and files.parent.name.isascii()
