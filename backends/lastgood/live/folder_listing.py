"""A folder that nothing is writing to, described as a snapshot would describe it."""

import os
import stat
from pathlib import Path

import apsw
import msgspec

from lastgood.config.settings import Scope
from lastgood.format.blocks import FILE_BLOCK_BYTES, ZERO_ID, Content
from lastgood.format.tree import Entry, Kind, Placed, entry_of
from lastgood.state.databases import sqlite_files
from lastgood.state.kinds import sqlite
from lastgood.state.places import Places
from lastgood.state.selection import Selection
from lastgood.state.walk import walk


def describe_tree(state: Places | Path) -> list[Placed]:
    """Parents first, from the top itself. Contents have a size and no id. No file is opened."""
    places = Places(state) if isinstance(state, Path) else state
    found = [Placed(b"", entry_of(b"", Kind.FOLDER, places.root.stat()))]
    for one in walk(places, Selection(Scope())):
        if not isinstance(one.status, OSError) and (entry := _entry(places.file(one.path), one.name, one.status)):
            found.append(Placed(one.path, entry))
    return found


def _entry(file: Path, name: bytes, status: os.stat_result) -> Entry | None:
    if stat.S_ISREG(status.st_mode):
        return entry_of(name, Kind.FILE, status, Content(status.st_size, FILE_BLOCK_BYTES, ZERO_ID))
    if stat.S_ISLNK(status.st_mode):
        return msgspec.structs.replace(entry_of(name, Kind.LINK, status), target=os.readlink(bytes(file)))
    return entry_of(name, Kind.FOLDER, status) if stat.S_ISDIR(status.st_mode) else None


def describe_copy(top: Path) -> list[Placed]:
    """For a copy only: each database first takes in its sidecars, and is then examined."""
    with_header = [one.path for one in describe_tree(top) if one.entry.has_bytes and _is_database(top, one.path)]
    examined = {}
    for path in with_header:
        try:
            with sqlite_files.editing_copy(top / os.fsdecode(path)) as connection:
                examined[path] = sqlite.examine(connection)[0]
        except apsw.Error:
            examined[path] = None
    return [
        Placed(one.path, msgspec.structs.replace(one.entry, kind=Kind.DATABASE, database=examined[one.path]))
        if one.path in examined
        else one
        for one in describe_tree(top)
    ]


def _is_database(top: Path, path: bytes) -> bool:
    try:
        return sqlite_files.is_database(top / os.fsdecode(path))
    except PermissionError:
        return False
