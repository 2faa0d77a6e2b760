"""Looking at the live state without changing it."""

import functools
import hashlib
import os
import shutil
import stat
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import apsw
import msgspec
import psutil

from lastgood.home import Home
from lastgood.hosts.operations import LONG, MINUTE, Session, query
from lastgood.patterns import Matcher
from lastgood.recovery.commands import run_line
from lastgood.recovery.destinations import Action, Destination, outgoing, replaced
from lastgood.recovery.holders import Holders, find_holders
from lastgood.recovery.work_area import WorkArea, mount_points
from lastgood.settings import Agent, Scope
from lastgood.snapshots import databases, environment, files
from lastgood.snapshots.selection import Selection, Verdict
from lastgood.snapshots.tree import Note, Remark
from lastgood.snapshots.walking import Found, is_folder, real_root, selection_for, walk
from lastgood.state.discovery import find_places
from lastgood.state.places import Places
from lastgood.text import printable

#: An id, and when that process started.
Process = tuple[int, float]


class Survey(msgspec.Struct, frozen=True, kw_only=True):
    root: str
    root_exists: bool
    quarantine: str
    #: Why the root cannot be replaced, if it cannot.
    obstacle: str
    free_bytes: int
    carried: tuple[str, ...]
    carried_bytes: int
    missing_credentials: tuple[str, ...]
    environment: dict[str, str]
    #: As the command `list_channels` gives them. None if it fails.
    channels: tuple[str, ...] | None = ()
    log: str = ""


def left_out(
    agent: Agent, home: Home, notes: Collection[Note], destinations: Sequence[Destination]
) -> dict[bytes, Path]:
    """What a restore would take out and no backup holds, junk aside. By its path in the state."""
    root = real_root(agent)
    # A place that has lost its link has a namesake in the root, and its own files come first.
    states = [Places(root), *([outgoing(root, destinations)] if any(replaced(destinations)) else [])]
    return {found.path: state.file(found.path) for state in states for found in _left_out_of(state, agent, home, notes)}


def _left_out_of(state: Places, agent: Agent, home: Home, notes: Collection[Note]) -> Iterator[Found]:
    """By today's settings, or by those that the snapshot was taken with."""
    then = {note.path for note in notes if note.remark in (Remark.CREDENTIAL, Remark.EXCLUDED)}
    skip_below = None
    for found in walk(state, selection_for(agent, home)):
        if isinstance(found.status, OSError) or (skip_below and found.path.startswith(skip_below)):
            continue
        if found.verdict in (Verdict.CREDENTIAL, Verdict.EXCLUDED) or found.path in then:
            skip_below = found.path + b"/"
            yield found


def bytes_below(path: Places | Path) -> tuple[int, int]:
    """How many files a folder holds, and their size."""
    sizes = [
        found.status.st_size
        for found in walk(path, Selection(Scope()))
        if not isinstance(found.status, OSError) and not is_folder(found.status)
    ]
    return len(sizes), sum(sizes)


@query("live.survey", LONG)
def survey(
    session: Session, agent: Agent, notes: tuple[Note, ...], destinations: tuple[Destination, ...] = ()
) -> Survey:
    area = WorkArea(agent)
    root = area.root
    nearest = next(folder for folder in root.parents if folder.exists()) if not area.in_place else root
    carried = left_out(agent, session.home, notes, destinations)
    state = Places(root, (one.place for one in destinations if one.action is not Action.INTO_ROOT))
    return Survey(
        root=printable(bytes(root)),
        root_exists=root.exists(),
        quarantine=printable(bytes(area.quarantine)),
        obstacle=_obstacle(root, nearest),
        free_bytes=shutil.disk_usage(nearest).free,
        carried=tuple(printable(path) + "/" * is_folder(file.lstat()) for path, file in carried.items()),
        carried_bytes=sum(bytes_below(file)[1] + file.lstat().st_size for file in carried.values()),
        missing_credentials=tuple(
            printable(note.path)
            for note in notes
            if note.remark is Remark.CREDENTIAL and not os.path.exists(carried.get(note.path, state.file(note.path)))
        ),
        environment=environment.describe(root),
        channels=_channels(agent, root),
        log=printable(bytes(area.log)),
    )


def _channels(agent: Agent, root: Path) -> tuple[str, ...] | None:
    if not agent.commands.list_channels:
        return ()
    ended = run_line(agent, agent.commands.list_channels, root)
    return tuple(filter(None, ended.last_lines)) if ended.status == 0 else None


def _obstacle(root: Path, nearest: Path) -> str:
    if root.exists() and not root.is_dir():
        return "it is not a folder"
    if inner := [point for point in mount_points() if root in point.parents]:
        return f"another file system is mounted inside it, at {printable(bytes(inner[0]))}"
    if not os.access(nearest, os.W_OK):
        return f"this user may not write in {printable(bytes(nearest))}"
    return ""


@query("live.holders", 10 * MINUTE)
def holders(session: Session, agent: Agent, destinations: tuple[Destination, ...] = ()) -> Holders:
    return find_holders(outgoing(real_root(agent), destinations))


class Identity(msgspec.Struct, frozen=True):
    process: Process | None
    credentials: bytes


@query("live.main_process", 10 * MINUTE)
def main_process(session: Session, agent: Agent) -> Process | None:
    """The oldest that holds the state. Its helpers come and go."""
    started = []
    for holder in find_holders(Places(real_root(agent))).found:
        with suppress(psutil.Error):
            started.append((holder.pid, psutil.Process(holder.pid).create_time()))
    return min(started, key=lambda process: process[1], default=None)


@query("live.is_running", MINUTE)
def is_running(session: Session, process: Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        found = psutil.Process(process[0])
        return abs(found.create_time() - process[1]) < 2 and found.status() != psutil.STATUS_ZOMBIE
    return False


@query("live.conversation_size", 10 * MINUTE)
def conversation_size(session: Session, agent: Agent) -> int:
    """Rows and bytes of the conversations, added up. All that matters is that a message makes it grow."""
    state, talk, total = find_places(agent, session.home), Matcher(agent.conversation_layer), 0
    for found in walk(state, selection_for(agent, session.home)):
        if (
            found.verdict is Verdict.KEEP
            and not isinstance(found.status, OSError)
            and stat.S_ISREG(found.status.st_mode)
        ):
            file = state.file(found.path)
            with suppress(OSError, apsw.Error):
                if databases.is_database(file):
                    total += databases.count_rows(file, functools.partial(talk.table, found.path))
                elif talk.file(found.path):
                    total += found.status.st_size
    return total


@query("live.identity", 10 * MINUTE)
def identity(session: Session, agent: Agent, salt: bytes) -> Identity:
    """No credential is opened: a change shows in its times. The salt keeps the hash from being of use to anyone."""
    digest, selection, root = hashlib.sha256(salt), Selection(agent), bytes(real_root(agent))
    for found in walk(real_root(agent), Selection(Scope(exclude=agent.exclude, junk=agent.junk))):
        if not isinstance(found.status, OSError) and stat.S_ISREG(found.status.st_mode):
            verdict = selection.verdict(found.path, False)
            if selection.settled(verdict, root + b"/" + found.path) is Verdict.CREDENTIAL:
                digest.update(found.path + repr(files.stamp(found.status)).encode())
    return Identity(main_process.function(session, agent), digest.digest())
