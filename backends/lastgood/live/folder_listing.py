"""A folder that nothing is writing to, described as a snapshot would describe it."""

import os
import stat
from pathlib import Path

import apsw
from msgspec.structs import replace

from lastgood.base.home import Home
from lastgood.format.blocks import FILE_BLOCK_BYTES, ZERO_ID, Content
from lastgood.format.tree import DatabaseFacts, Kind, Placed, entry_of
from lastgood.state.databases import sqlite_files
from lastgood.state.kinds import sqlite
from lastgood.state.places import Places
from lastgood.state.selection import Selection, Treatment
from lastgood.state.walk import list_tree


def describe_tree(state: Places | Path) -> list[Placed]:
    """List a tree from its top, parents first. No file is opened, so each content has a size but no id."""
    places = Places.of(state)
    entries = [Placed(b"", entry_of(b"", Kind.FOLDER, places.root.stat()))]
    for path, status, _ in list_tree(places):
        name = os.path.basename(path)
        if stat.S_ISREG(status.st_mode):
            entry = entry_of(name, Kind.FILE, status, Content(status.st_size, FILE_BLOCK_BYTES, ZERO_ID))
        elif stat.S_ISLNK(status.st_mode):
            entry = replace(entry_of(name, Kind.LINK, status), target=os.readlink(bytes(places.file(path))))
        elif stat.S_ISDIR(status.st_mode):
            entry = entry_of(name, Kind.FOLDER, status)
        else:
            continue
        entries.append(Placed(path, entry))
    return entries


def describe_copy(top: Path) -> list[Placed]:
    """Like `describe_tree`, with the facts about each database. Only for a copy: each takes in its sidecars."""
    facts = {}
    for path in [listed.path for listed in list_tree(top) if listed.is_file and _is_database(top, listed.path)]:
        try:
            with sqlite_files.editing_copy(top / os.fsdecode(path)) as connection:
                facts[path] = sqlite.examine(connection)[0]
        except apsw.Error:
            facts[path] = None
    return [
        Placed(placed.path, replace(placed.entry, kind=Kind.DATABASE, database=facts[placed.path]))
        if placed.path in facts
        else placed
        for placed in describe_tree(top)
    ]


def is_sidecar(state: Places, path: bytes) -> bool:
    return path.endswith(sqlite_files.SIDECARS) and state.file(path.rpartition(b"-")[0]).is_file()


def _is_database(top: Path, path: bytes) -> bool:
    try:
        return sqlite_files.is_database(top / os.fsdecode(path))
    except PermissionError:
        return False


def examine_stopped(database: Path, scratch: Path, *, thoroughly: bool = True) -> tuple[DatabaseFacts | None, str]:
    """The facts about a database that nothing writes to, or what is wrong with it. It is not changed."""
    try:
        if not sqlite_files.is_database(database):
            return None, "it has lost its header"
        return sqlite_files.read_as_it_lies(database, sqlite.examine if thoroughly else sqlite.outline, scratch)
    except (*sqlite_files.DAMAGE, apsw.Error, OSError) as error:
        return None, sqlite_files.unquoted(error)


def describe_stopped(top: Places, selection: Selection, home: Home, *, thoroughly: bool = True) -> list[Placed]:
    """What a backup would take from a folder that must not be changed."""
    kept = {listed.path for listed in list_tree(top, selection) if listed.verdict is Treatment.KEEP}
    entries = []
    for placed in describe_tree(top):
        entry, file = placed.entry, top.file(placed.path)
        if (placed.path and placed.path not in kept) or is_sidecar(top, placed.path):
            continue
        if entry.has_bytes and os.access(file, os.R_OK) and sqlite_files.is_database(file):
            facts = examine_stopped(file, home.cache, thoroughly=thoroughly)[0]
            entry = replace(entry, kind=Kind.DATABASE, database=facts)
        entries.append(Placed(placed.path, entry))
    return entries
