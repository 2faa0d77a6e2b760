"""Reading what only moves forward from one version of a file, and putting it into an older one."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path, PurePath

import apsw
import msgspec

from lastgood.base import durable, text
from lastgood.base.permissions import writable
from lastgood.config.settings import Agent
from lastgood.format.tree import Entry, Kind
from lastgood.restore.forward import access_lists, credentials, editable_document
from lastgood.restore.forward.access_lists import AccessLists, Member
from lastgood.restore.forward.credentials import Credentials, Table
from lastgood.state.databases import sqlite_files
from lastgood.state.kinds import documents
from lastgood.state.ownership import Ownership

UNREADABLE = (documents.MalformedDocument, apsw.Error, OSError, UnicodeDecodeError)


class Current(msgspec.Struct, frozen=True, kw_only=True):
    """What one version of a file says."""

    members: list[Member] = []
    keys: dict[str, str] = {}
    tables: dict[str, Table] = {}
    #: All of it, if it is a credential.
    content: bytes | None = None

    def __repr__(self) -> str:
        return "<Current>"


class ForwardChange(msgspec.Struct, frozen=True):
    """What differs in one file, of the things that only move forward."""

    path: bytes
    removed: tuple[Member, ...] = ()
    added: tuple[Member, ...] = ()
    #: The keys and tables whose newer credential is kept. An empty name stands for all of the file.
    credentials: tuple[str, ...] = ()
    #: The snapshot that this was taken from, since the live file cannot be read.
    as_of: int = 0
    #: It is a credential that only the live state has.
    is_new: bool = False

    def joined_with(self, later: "ForwardChange") -> "ForwardChange":
        removed = tuple(dict.fromkeys((*self.removed, *later.removed)))
        names = tuple(dict.fromkeys((*self.credentials, *later.credentials)))
        return ForwardChange(self.path, removed, later.added, names, later.as_of)


class Carrier:
    """Carries revocations and credentials from the current version of a file into an older one."""

    def __init__(self, agent: Agent, scratch: Path) -> None:
        self.lists = AccessLists(agent)
        self.credentials = Credentials(agent)
        self._configuration = editable_document.configuration_files(agent)
        self._scratch = scratch

    def watched(self, entries: Iterable[tuple[bytes, Entry]], ownership: Ownership) -> list[bytes]:
        """The files that may hold something that only moves forward."""
        return [path for path, entry in entries if entry.has_bytes and self._is_watched(path, entry, ownership)]

    def _is_watched(self, path: bytes, entry: Entry, ownership: Ownership) -> bool:
        if entry.kind is Kind.DATABASE:
            tables = entry.database.rows if entry.database else {}
            is_named = any(self.lists.is_a_list(path, name) or self.credentials.is_table(path, name) for name in tables)
            return is_named and ownership.is_own(path)
        if entry.content.size > editable_document.LARGEST_BYTES:
            return False
        is_configuration = self._configuration.file(path) and documents.is_document(PurePath(os.fsdecode(path)))
        is_named = is_configuration or self.lists.is_a_list(path)
        return self.credentials.is_saved_credential(path) or (is_named and ownership.is_own(path))

    def read(self, path: bytes, file: Path | None, *, is_doubtful: bool = False) -> Current | None:
        """What a file says, or None if it cannot be read. If it `is_doubtful`, an empty list in it says nothing."""
        try:
            current = self._read(path, file) if file and file.is_file() else None
        except UNREADABLE:
            return None
        if current is None or not is_doubtful or current.content or self.lists.is_a_list(path):
            return current
        tables = {name: table for name, table in current.tables.items() if table.rows}
        # A configuration that was reset has a template's keys.
        return Current(members=current.members, tables=tables) if current.members else None

    def _read(self, path: bytes, file: Path) -> Current | None:
        if sqlite_files.is_database(file):

            def read(connection: apsw.Connection) -> Current:
                members = self.lists.in_database(path, connection)
                return Current(members=members, tables=self.credentials.in_database(path, connection))

            return sqlite_files.read_as_it_lies(file, read, self._scratch)
        if self.credentials.is_saved_credential(path):
            data = file.read_bytes()
            return Current(content=data) if credentials.is_intact(path, data) else None
        if documents.is_document(PurePath(os.fsdecode(path))):
            return Current(members=self.lists.in_file(path, file), keys=self.credentials.in_document(path, file))
        is_readable = self.lists.is_a_list(path) and b"\0" not in file.read_bytes()
        return Current(members=self.lists.in_file(path, file)) if is_readable else None

    def compare(self, path: bytes, old: Current, current: Current) -> ForwardChange:
        keys = [name for name, value in old.keys.items() if current.keys.get(name, value) != value]
        tables = [
            name
            for name, table in old.tables.items()
            if (newer := current.tables.get(name)) and newer.columns == table.columns and newer != table
        ]
        whole = [""] if current.content not in (None, old.content) else []
        return ForwardChange(
            path,
            tuple(access_lists.removed(old.members, current.members)),
            tuple(access_lists.removed(current.members, old.members)),
            (*whole, *map(text.printable, (*keys, *tables))),
        )

    def carry(self, path: bytes, file: Path, current: Current, spared: Collection[Member] = ()) -> ForwardChange:
        """Brings `file` up to date. Members that are `spared` stay, though `current` lacks them."""
        change = self.compare(path, self._read(path, file) or Current(), current)
        gone = tuple(member for member in change.removed if member not in spared)
        if not (gone or change.credentials):
            return msgspec.structs.replace(change, removed=())
        with writable(file.parent):
            if current.content is not None:
                durable.rewrite(file, current.content)
            elif sqlite_files.is_database(file):
                with sqlite_files.editing_copy(file) as connection, connection:
                    self.lists.remove_from_database(path, connection, gone)
                    self.credentials.put_into_database(path, connection, current.tables)
            else:
                if gone:
                    self.lists.remove_from_file(path, file, gone, current.members)
                if change.credentials:
                    self.credentials.put_into_document(path, file, current.keys)
        return msgspec.structs.replace(change, removed=gone)
