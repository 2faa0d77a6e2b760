"""The live state as a backup would see it, and putting one file back into it. On the agent's host."""

import os
import shlex
import stat
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import apsw
import msgspec

from lastgood import durable, locks, text
from lastgood.errors import Refused, explained
from lastgood.hosts.operations import LONG, MINUTE, Session, command, query
from lastgood.patterns import Matcher
from lastgood.recovery import losses, marker, quarantine
from lastgood.recovery.holders import find_holders, open_paths
from lastgood.recovery.work_area import WorkArea, copy_owner, inside
from lastgood.settings import Agent
from lastgood.snapshots import databases, files
from lastgood.snapshots.blocks import FILE_BLOCK_BYTES
from lastgood.snapshots.selection import Verdict
from lastgood.snapshots.tree import Entry, Kind, entry_of
from lastgood.snapshots.walking import real_root, selection_for, walk

_CHUNK_BYTES = 8 << 20
#: Anything larger goes back by a controlled restore, which streams it.
LARGEST_SINGLE_FILE = 32 << 20


class Pulse(msgspec.Struct, frozen=True, kw_only=True):
    root_exists: bool
    is_running: bool
    #: What has changed since the time that was asked about.
    files: int
    bytes: int


@query("browsing.pulse", 10 * MINUTE)
def pulse(session: Session, agent: Agent, since: datetime) -> Pulse:
    root, volatile, changed = real_root(agent), Matcher(agent.volatile), {}
    for found in walk(root, selection_for(agent, session.home)):
        status = found.status
        if found.verdict is Verdict.KEEP and not isinstance(status, OSError) and stat.S_ISREG(status.st_mode):
            is_newer = int(status.st_mtime) > since.timestamp() and status.st_size
            if is_newer and not volatile.file(found.path) and not found.path.endswith(b"-shm"):
                changed[found.path.removesuffix(b"-wal")] = status.st_size
    running = bool(find_holders(root).found)
    return Pulse(root_exists=root.is_dir(), is_running=running, files=len(changed), bytes=sum(changed.values()))


@query("browsing.entries", LONG)
def entries(session: Session, agent: Agent, known: dict[bytes, Entry], block_key: bytes) -> dict[bytes, Entry]:
    root, found_entries = real_root(agent), dict[bytes, Entry]()
    for found in walk(root, selection_for(agent, session.home)):
        status, file, then = found.status, root / os.fsdecode(found.path), known.get(found.path)
        owner = found_entries.get(found.path.rpartition(b"-")[0]) if found.path.endswith(databases.SIDECARS) else None
        if found.verdict is not Verdict.KEEP or isinstance(status, OSError) or (owner and owner.kind is Kind.DATABASE):
            continue
        with suppress(OSError):
            if stat.S_ISDIR(status.st_mode):
                found_entries[found.path] = entry_of(found.name, Kind.FOLDER, status)
            elif stat.S_ISLNK(status.st_mode):
                link = entry_of(found.name, Kind.LINK, status)
                found_entries[found.path] = msgspec.structs.replace(link, target=os.readlink(bytes(file)))
            elif then and (then.kind, then.content.size, then.mtime_ns) == (
                Kind.FILE,
                status.st_size,
                status.st_mtime_ns,
            ):
                found_entries[found.path] = then
            elif stat.S_ISREG(status.st_mode):
                found_entries[found.path] = _read_entry(session, file, found.name, status, block_key)
    return found_entries


def _read_entry(session: Session, file: Path, name: bytes, status: os.stat_result, key: bytes) -> Entry:
    if databases.is_database(file):
        with (
            suppress(apsw.Error),
            databases.scratch_folder(session.home.cache) as folder,
            databases.consistent_copy(file, folder / "copy") as copy,
        ):
            entry = entry_of(name, Kind.DATABASE, status, files.content_of(copy, databases.page_size(copy), key))
            with databases.reading_copy(copy) as connection:
                return msgspec.structs.replace(entry, database=databases.examine(connection)[0])
    return entry_of(name, Kind.FILE, status, files.content_of(file, FILE_BLOCK_BYTES, key))


def _saved_file(session: Session, agent: Agent, path: bytes) -> Path:
    file = inside(real_root(agent), path)
    if file is None or selection_for(agent, session.home).verdict(path, False) is not Verdict.KEEP:
        raise Refused(f"{text.printable(path)} lies behind a link, or backups leave it out.", "Choose another file.")
    return file


@query("browsing.read", LONG)
def read(session: Session, agent: Agent, path: bytes, offset: int) -> bytes:
    def steady() -> Path:
        file = _saved_file(session, agent, path)
        if databases.is_database(file):
            folder = session.resources.enter_context(databases.scratch_folder(session.home.cache))
            with suppress(apsw.Error):
                return session.resources.enter_context(databases.consistent_copy(file, folder / "copy"))
        return file

    with explained(f"read {text.printable(path)}"), open(session.keep(("reading", path), steady), "rb") as file:
        return os.pread(file.fileno(), _CHUNK_BYTES, offset)


@command("browsing.put_back", 10 * MINUTE)
def put_back(session: Session, agent: Agent, path: bytes, entry: Entry, data: bytes, source: str) -> str | None:
    """Returns where the file that it replaced now lies."""
    area, name, file = WorkArea(agent), text.printable(path), _saved_file(session, agent, path)
    with locks.exclusive(session.home.lock_file(agent.name, "state"), f"A backup or restore of '{agent.name}'"):
        if marker.read(area.marker):
            raise Refused("A restore is under way.", "Finish or leave that first.")
        is_database = data.startswith(databases.HEADER) or (file.is_file() and databases.is_database(file))
        obstacles = {
            "a database": is_database,
            "a queue, schedule or lock": losses.makes_it_act(agent).file(path),
            "now a folder": file.is_dir(),
            "in use": file in open_paths(area.root),
        }
        for words in filter(obstacles.get, obstacles):
            raise Refused(f"{name} is {words}.", in_steps(agent.name, source, name))
        with explained(f"put {name} back"):
            replaced = _copy_to_quarantine(area, file, f"{name} was replaced from {source}.") if file.exists() else None
            owner = next(one for one in (file, *file.parents) if one.exists())
            made = [folder for folder in file.parents if owner in folder.parents]
            status = owner.stat()
            durable.make_folders(file.parent, 0o755)
            durable.write(file, data, mode=entry.mode & 0o777)
            for one in (file, *made):
                copy_owner(status, one)
        return replaced


def in_steps(agent: str, source: str, path: str) -> str:
    return f"Restore it in steps: lastgood restore {agent} --snapshot {source.split()[-1]} --path {shlex.quote(path)}"


def _copy_to_quarantine(area: WorkArea, file: Path, reason: str) -> str:
    slot = quarantine.Slot(area, quarantine.new_id())
    slot.put_label(quarantine.label_for(area.root, quarantine.Cause.ONE_FILE, reason))
    copy = slot.files / file.relative_to(area.root)
    durable.make_folders(copy.parent)
    # The new file takes its name by a rename, so this link ends up as the only one.
    os.link(file, copy)
    durable.sync_folder(copy.parent)
    return slot.seal().path
