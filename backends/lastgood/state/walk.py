"""Listing a live state. No link is followed, but each of its places stands where the link to it does."""

import os
import stat
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec

from lastgood.base.home import Home
from lastgood.base.nofollow import opened_folder
from lastgood.config.settings import Agent, Scope
from lastgood.format.tree import MAX_DEPTH, join
from lastgood.state.places import Places
from lastgood.state.selection import Selection, Treatment
from lastgood.vaults.address import is_path

#: Where restores work when the root cannot be renamed.
AREA_IN_ROOT = ".lastgood/restores"
#: The start of the name of a folder in which a restore works, beside or in a place outside the root.
AREA_AT_PLACE = ".lastgood-place-"


class Found(NamedTuple):
    path: bytes
    name: bytes
    #: The error, if the entry vanished or may not be looked at.
    status: os.stat_result | OSError
    verdict: Treatment
    #: What to open it by, from its folder: its name, or the whole path of a place.
    opened_as: bytes


def real_root(agent: Agent) -> Path:
    return Path(agent.root).expanduser().resolve()


def selection_for(agent: Agent, home: Home) -> Selection:
    """Should lastgood's own home or a vault lie in the root, it is left out as well."""
    root = real_root(agent)
    own = [*home.folders, *(Path(address).expanduser() for address in agent.vaults if is_path(address))]
    inside = [folder.relative_to(root) for folder in map(Path.resolve, own) if root in folder.parents]
    literal = tuple("/" + "".join(f"\\{c}" if c in "\\*?[] " else c for c in str(folder)) for folder in inside)
    junk = (*agent.junk, f"/{AREA_IN_ROOT}/", f"{AREA_AT_PLACE}*/", "lost+found/")
    scope: Scope = msgspec.structs.replace(agent, credentials=agent.credentials + literal, junk=junk)
    return Selection(scope)


def list_folder(places: Places, descriptor: int, path: bytes, selection: Selection) -> list[Found]:
    """In order of name, which puts a database ahead of its -wal file."""

    def look_at(name: bytes, opened_as: bytes) -> Found:
        status: os.stat_result | OSError
        try:
            status = os.stat(opened_as, dir_fd=descriptor, follow_symlinks=False)
        except OSError as error:
            status = error
        verdict = selection.verdict(child := join(path, name), is_folder(status))
        return Found(child, name, status, selection.settled(verdict, opened_as, descriptor), opened_as)

    with places.rights_at(path):
        names = [] if path in places.made_up else map(os.fsencode, os.listdir(descriptor))
        found = {name: look_at(name, name) for name in names}
    for child in (*places.made_up, *places.outside):
        parent, _, name = child.rpartition(b"/")
        if parent == path:
            with places.rights_at(child):
                found[name] = look_at(name, bytes(places.root if child in places.made_up else places.file(child)))
    return [found[name] for name in sorted(found)]


def is_folder(status: os.stat_result | OSError) -> bool:
    return not isinstance(status, OSError) and stat.S_ISDIR(status.st_mode)


def walk(state: Places | Path, selection: Selection) -> Iterator[Found]:
    """Everything in a state or a plain folder, parents first. A folder that is left out is named, and not entered."""
    places = Places(state) if isinstance(state, Path) else state

    def below(opened_as: bytes, parent: int | None, path: bytes) -> Iterator[Found]:
        try:
            with places.opened(path, opened_folder(opened_as, parent)) as descriptor:
                for found in list_folder(places, descriptor, path, selection):
                    yield found
                    if found.verdict is Treatment.KEEP and is_folder(found.status) and path.count(b"/") < MAX_DEPTH:
                        yield from below(found.opened_as, descriptor, found.path)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return

    reached = set()
    for found in below(bytes(places.root), None, b""):
        if found.path in places.outside:
            reached.add(found.path)
        yield found
    # A place outlasts the root, and the folder that held the link to it.
    for path, place in places.outside.items():
        if path not in reached and os.path.lexists(place.file):
            status = place.file.lstat()
            top = Found(path, os.path.basename(path), status, Treatment.KEEP, place.location)
            for found in chain([top], below(place.location, None, path) if is_folder(status) else ()):
                reached.add(found.path)
                yield found
