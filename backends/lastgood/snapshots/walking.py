"""Listing a live folder without following links."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from lastgood.home import Home
from lastgood.opening import opened_folder
from lastgood.settings import Agent, Scope
from lastgood.snapshots.selection import Selection, Verdict
from lastgood.snapshots.tree import MAX_DEPTH, join
from lastgood.vaults.address import is_path

#: Where restores work when the root cannot be renamed.
AREA_IN_ROOT = ".lastgood/restores"


class Found(NamedTuple):
    path: bytes
    name: bytes
    #: The error, if the entry vanished or may not be looked at.
    status: os.stat_result | OSError
    verdict: Verdict


def real_root(agent: Agent) -> Path:
    return Path(agent.root).expanduser().resolve()


def selection_for(agent: Agent, home: Home) -> Selection:
    """Should lastgood's own home or a vault lie in the root, it is left out as well."""
    root = real_root(agent)
    own = [*home.folders, *(Path(address).expanduser() for address in agent.vaults if is_path(address))]
    inside = [folder.relative_to(root) for folder in map(Path.resolve, own) if root in folder.parents]
    literal = tuple("/" + "".join(f"\\{c}" if c in "\\*?[] " else c for c in str(folder)) for folder in inside)
    scope: Scope = msgspec.structs.replace(
        agent, credentials=agent.credentials + literal, junk=(*agent.junk, f"/{AREA_IN_ROOT}/", "/lost+found/")
    )
    return Selection(scope)


def list_folder(descriptor: int, path: bytes, selection: Selection) -> list[Found]:
    """In order of name, which puts a database ahead of its -wal file."""
    found = []
    for name in sorted(map(os.fsencode, os.listdir(descriptor))):
        status: os.stat_result | OSError
        try:
            status = os.stat(name, dir_fd=descriptor, follow_symlinks=False)
        except OSError as error:
            status = error
        child = join(path, name)
        found.append(Found(child, name, status, selection.verdict(child, is_folder(status))))
    return found


def is_folder(status: os.stat_result | OSError) -> bool:
    return not isinstance(status, OSError) and stat.S_ISDIR(status.st_mode)


def walk(root: Path, selection: Selection) -> Iterator[Found]:
    """Everything below `root`, parents first. A folder that is left out is named, and not entered."""

    def below(name: bytes | Path, parent: int | None, path: bytes) -> Iterator[Found]:
        try:
            with opened_folder(name, parent) as descriptor:
                for found in list_folder(descriptor, path, selection):
                    yield found
                    if found.verdict is Verdict.KEEP and is_folder(found.status) and path.count(b"/") < MAX_DEPTH:
                        yield from below(found.name, descriptor, found.path)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return

    return below(root, None, b"")
