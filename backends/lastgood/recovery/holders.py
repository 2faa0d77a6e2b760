"""Finding the processes that still use an agent's state."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from lastgood.settings import Scope
from lastgood.snapshots.selection import Selection
from lastgood.snapshots.walking import walk
from lastgood.text import printable

_LOCK_TABLE = Path("/proc/locks")


class Holder(msgspec.Struct, frozen=True):
    pid: int
    name: str
    holds: str

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid}) {self.holds}"


class Holders(msgspec.Struct, frozen=True):
    found: tuple[Holder, ...]
    #: Processes of other users. Only their locks can be seen.
    uninspected: int


def find_holders(root: Path) -> Holders:
    # The shell that the operator typed into may well stand in the root. It writes nothing there.
    own = {os.getpid(), *(process.pid for process in psutil.Process().parents())}
    found: dict[int, Holder] = {}
    uninspected = 0
    for process in psutil.process_iter():
        try:
            if holds := _what_it_holds(process, root, count_working_folder=process.pid not in own):
                found[process.pid] = Holder(process.pid, _name_of(process.pid), holds)
        except psutil.NoSuchProcess:
            continue
        except (psutil.AccessDenied, OSError):
            uninspected += 1
    # Those of another user, and those in a container, which have other names for the same files.
    return Holders(tuple((_lock_holders(root) | found).values()), uninspected)


def _what_it_holds(process: psutil.Process, root: Path, *, count_working_folder: bool) -> str:
    for path in _open_files(process):
        if path.startswith(f"{root}/"):
            return f"has {printable(os.path.relpath(path, root))} open"
    if count_working_folder and Path(process.cwd() or "/").is_relative_to(root):
        return "has its working folder in the root"
    return ""


def _open_files(process: psutil.Process) -> Iterator[str]:
    """psutil leaves out deleted files, and an agent whose root was wiped has only those."""
    folder = f"/proc/{process.pid}/fd"
    if not _LOCK_TABLE.exists():
        yield from (file.path for file in process.open_files())
        return
    with suppress(FileNotFoundError, ProcessLookupError):
        for descriptor in os.listdir(folder):
            with suppress(FileNotFoundError):
                if not os.path.isdir(path := os.readlink(f"{folder}/{descriptor}")):
                    yield path


def _name_of(pid: int) -> str:
    with suppress(psutil.Error, ValueError):
        return printable(psutil.Process(pid).name())
    return "a process"


def _lock_holders(root: Path) -> dict[int, Holder]:
    """An open SQLite database is a locked one, and Linux shows every user's locks."""
    if not _LOCK_TABLE.exists():
        return {}
    locks = {
        (os.makedev(int(major, 16), int(minor, 16)), int(inode)): int(pid)
        for pid, major, minor, inode in re.findall(r" (-?\d+) (\w+):(\w+):(\d+) ", _LOCK_TABLE.read_text())
    }
    holders = {}
    for found in walk(root, Selection(Scope())) if locks else ():
        if not isinstance(found.status, OSError) and (pid := locks.get((found.status.st_dev, found.status.st_ino))):
            holders[pid] = Holder(pid, _name_of(pid), f"has a lock on {printable(found.path)}")
    return holders


def open_paths(root: Path) -> set[Path]:
    found: set[Path] = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            found.update(path for file in process.open_files() if (path := Path(file.path)).is_relative_to(root))
    return found
