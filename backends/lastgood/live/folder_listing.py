"""A folder that nothing is writing to, described as a snapshot would describe it."""

import os
import stat
from pathlib import Path

import apsw
from msgspec.structs import replace

from lastgood.format.blocks import FILE_BLOCK_BYTES, ZERO_ID, Content
from lastgood.format.tree import Kind, Placed, entry_of
from lastgood.state.databases import sqlite_files
from lastgood.state.kinds import sqlite
from lastgood.state.places import Places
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


def _is_database(top: Path, path: bytes) -> bool:
    try:
        return sqlite_files.is_database(top / os.fsdecode(path))
    except PermissionError:
        return False
