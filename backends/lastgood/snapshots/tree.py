"""What a snapshot says about its files. These documents are stored as blocks, so they are encrypted."""

import os
import stat
from enum import StrEnum
from pathlib import PurePosixPath
from typing import Annotated

import msgspec

from lastgood import stored
from lastgood.snapshots.blocks import EMPTY, Content

MAX_DEPTH = 200
MAX_PATH_BYTES = 4000
#: The list of them all must fit into one message to the host.
MAX_ENTRIES = 1_000_000
MAX_DOCUMENT_BYTES = 256 << 20

#: Looking for a number in bytes is several times quicker than looking for a string.
_SLASH = ord("/")

Id = Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]


class Kind(StrEnum):
    FILE = "file"
    DATABASE = "database"
    FOLDER = "folder"
    LINK = "link"


_WITH_BYTES = (Kind.FILE, Kind.DATABASE)


class DatabaseFacts(msgspec.Struct, frozen=True, kw_only=True):
    #: For each ordinary table. Search indexes are derived data, and are not counted.
    rows: dict[str, int]
    #: A hash of the table definitions, since a column can be added while the version stays.
    schema: str
    version: int
    columns: dict[str, tuple[str, ...]] = {}
    #: A hash of the first row of each table, and the AUTOINCREMENT counter of those that have one.
    first_rows: dict[str, str] = {}
    counters: dict[str, int] = {}
    #: The rows of each search index that keeps its own text.
    searchable: dict[str, int] = {}


class Entry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    name: bytes
    kind: Kind
    mode: Annotated[int, msgspec.Meta(ge=0, le=0o7777)]
    uid: Id
    gid: Id
    mtime_ns: Annotated[int, msgspec.Meta(ge=-(1 << 63), le=(1 << 63) - 1)]
    #: A file's bytes, or a folder's listing.
    content: Content = EMPTY
    target: bytes = b""
    #: Shared by the hard links to one file: the path of the first.
    link_group: bytes = b""
    database: DatabaseFacts | None = None

    @property
    def has_bytes(self) -> bool:
        return self.kind in _WITH_BYTES


class Remark(StrEnum):
    CREDENTIAL = "credential"
    EXCLUDED = "excluded"
    SPECIAL = "special"
    UNREADABLE = "unreadable"
    VANISHED = "vanished"
    CHANGING = "changing"
    DAMAGED = "damaged"
    #: A database that SQLite could not get at.
    LOCKED = "locked"
    #: A database of a version, or with a table, that the profile does not know.
    UNKNOWN_SCHEMA = "unknown schema"
    #: A link to a folder or database outside the root.
    LEADS_OUT = "leads out"


class Note(msgspec.Struct, frozen=True, omit_defaults=True):
    path: bytes
    remark: Remark
    detail: str = ""


class Root(stored.Versioned, frozen=True, kw_only=True):
    top: Entry
    notes: tuple[Note, ...]
    #: What the agent takes for granted: host, user and so on.
    environment: dict[str, str]


class Directory(stored.Versioned, frozen=True, kw_only=True):
    #: The table of each data pack, by the pack's name.
    tables: dict[str, Content]


class Placed(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """An entry with its path from the root. The root's own path is empty."""

    path: bytes
    entry: Entry


def join(folder: bytes, name: bytes) -> bytes:
    return folder + b"/" + name if folder else name


def is_plain_name(name: bytes) -> bool:
    return name not in (b"", b".", b"..") and _SLASH not in name and 0 not in name


def entry_of(name: bytes, kind: Kind, status: os.stat_result, content: Content = EMPTY) -> Entry:
    return Entry(
        name=name,
        kind=kind,
        mode=stat.S_IMODE(status.st_mode),
        uid=status.st_uid,
        gid=status.st_gid,
        mtime_ns=status.st_mtime_ns,
        content=content,
    )


def from_root(typed: str) -> bytes:
    """A path as a person gives it, as a snapshot has it."""
    return os.fsencode("/".join(PurePosixPath("/", typed).parts[1:]))
