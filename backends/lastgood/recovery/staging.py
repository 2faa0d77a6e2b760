"""The staged copy of a snapshot on the agent's host, and what the later steps need to know about it."""

import os
from pathlib import Path
from typing import Literal

import msgspec

from lastgood import durable, stored
from lastgood.errors import LastgoodError, explained
from lastgood.findings import Finding
from lastgood.hosts.operations import LONG, MINUTE, Session, command
from lastgood.proof.examining import Contents
from lastgood.recovery.quarantine import Slot
from lastgood.recovery.work_area import WorkArea, remove_work_folder
from lastgood.settings import Agent
from lastgood.snapshots.writing import Piece, TreeWriter

STAGE_AGAIN = "Stage the snapshot again: add '--again restore' to the command, or run that step in the console."


class Status(stored.Versioned, frozen=True, kw_only=True):
    """Written once staging is complete, and again before each change that a rerun must know of."""

    #: The staged files no longer match the snapshot, on purpose.
    edited: bool = False
    merged: bool = False
    #: The databases and queue files that a partial restore took from the live state.
    from_live: tuple[str, ...] = ()
    relocating: bool = False
    relocated: bool = False
    migration: Literal["", "begun", "done"] = ""
    migration_losses: list[tuple[str, str]] = []
    carried: tuple[bytes, ...] = ()
    #: The places have been taken out of the staged tree, and some brought to these folders beside their destinations.
    detached: bool = False
    work_folders: tuple[bytes, ...] = ()
    inode: int
    #: The quarantine entry that takes the live state.
    slot: str | None = None


class Staging:
    def __init__(self, agent: Agent, restore_id: str) -> None:
        self.area = WorkArea(agent)
        self.restore_id = restore_id
        self.folder = self.area.staging(restore_id)
        self.files = self.area.staged(restore_id)
        self.scratch = self.folder / "scratch"

    def detached(self, number: int) -> Path:
        return self.folder / "places" / str(number)

    def contents(self) -> Contents:
        return self._load("contents.json", Contents)

    def status(self) -> Status:
        return self._load("status.json", Status)

    def update(self, **changes: object) -> Status:
        status = msgspec.structs.replace(self.status(), **changes)
        stored.save(self.folder / "status.json", status)
        return status

    def fresh_scratch(self) -> Path:
        durable.remove_tree(self.scratch)
        self.scratch.mkdir(0o700)
        return self.scratch

    def _load(self, name: str, kind: type[stored.Document]) -> stored.Document:
        document = stored.load(self.folder / name, kind, STAGE_AGAIN)
        if document is None:
            raise LastgoodError(f"The staged state in {self.folder} is gone.", STAGE_AGAIN)
        return document


def clear_all(area: WorkArea) -> None:
    """Staging only ever holds copies. The live state goes straight to quarantine."""
    for status_file in area.all_staging.glob("*/status.json"):
        status = stored.load(status_file, Status, f"Remove the folder {status_file.parent}.")
        if status and status.slot and (slot := Slot(area, status.slot)).holds_staged_state:
            durable.remove_tree(slot.folder)
        for work in status.work_folders if status else ():
            remove_work_folder(Path(os.fsdecode(work)))
    durable.remove_tree(area.all_staging)


def writers(session: Session) -> dict[str, TreeWriter]:
    return session.keep("tree writers", dict)


@command("staging.begin", LONG)
def begin(session: Session, agent: Agent, restore_id: str, contents: Contents) -> str:
    staging = Staging(agent, restore_id)
    with explained(f"stage the snapshot in {staging.folder}"):
        clear_all(staging.area)
        durable.make_folders(staging.area.root.parent, 0o755)
        stored.save(staging.folder / "contents.json", contents)
        writers(session)[restore_id] = TreeWriter(staging.files, contents.entries)
    return str(staging.files)


@command("staging.write", 30 * MINUTE)
def write(session: Session, restore_id: str, pieces: list[Piece]) -> None:
    with explained("write the staged state"):
        writers(session)[restore_id].write(pieces)


@command("staging.finish", LONG)
def finish(session: Session, agent: Agent, restore_id: str) -> list[Finding]:
    staging = Staging(agent, restore_id)
    writer = writers(session).pop(restore_id)
    with explained("write the staged state"):
        writer.complete()
        findings = writer.finish()
        stored.save(staging.folder / "status.json", Status(inode=staging.files.stat().st_ino))
    return findings


@command("staging.clear", LONG)
def clear(session: Session, agent: Agent) -> None:
    clear_all(WorkArea(agent))
