"""Finding the name under which a database's newest rows lie.

SQLite keeps them in a -wal or -journal file beside the name that the writer opened. Under any other name, the same
database is sound, and silently lacks them.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

from lastgood.base import open_files
from lastgood.state.databases.sqlite_files import has_sidecar, uses_wal

_LOOKS = 4
#: A connection that is just opening or closing holds some of its locks only.
_SECONDS_BETWEEN_LOOKS = 0.05


class Unclear(Exception):
    """No name is known to give every committed row."""


def name_in_use(names: list[Path]) -> Path:
    """Choose among a database's `names` the one with its newest rows, or else the first. May raise `Unclear`."""
    for _ in range(_LOOKS - 1):
        with suppress(Unclear):
            return _by_its_writers(names) or _by_its_sidecars(names)
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    return _by_its_writers(names) or _by_its_sidecars(names)


def _by_its_writers(names: list[Path]) -> Path | None:
    """Each process that has a WAL database open holds a lock on it, and one on the -shm file beside its name."""
    locks, status = open_files.locks(), names[0].stat()

    def holders(file: Path | str) -> set[int]:
        with suppress(OSError):
            return locks.get(open_files.identity(os.stat(file)), set()) - {os.getpid()}
        return set()

    writers = holders(names[0])
    if not writers and holders(f"{names[0]}-shm"):
        raise Unclear("a process still writes to the file that it has replaced")
    if not writers or not uses_wal(names[0]):
        return None
    opened = {path for pid in writers for path in _files_of(pid)}
    further = [path for path in map(Path, opened) if _is_same(path, status)]
    in_use = [name for name in dict.fromkeys((*names, *further)) if holders(f"{name}-shm")]
    if len(in_use) > 1:
        raise Unclear("processes have it open under two names")
    if in_use and os.path.exists(f"{in_use[0]}-wal") and f"{in_use[0]}-wal (deleted)" not in opened:
        return in_use[0]
    if not in_use and not any(os.path.exists(f"{name}-shm") for name in names) and os.path.exists(f"{names[0]}-wal"):
        # In exclusive locking mode there is no -shm file. SQLite will say that it is locked.
        return names[0]
    raise Unclear("the process that has it open writes to a -wal file that was moved or deleted")


def _by_its_sidecars(names: list[Path]) -> Path:
    with_rows = [name for name in names if has_sidecar(name, "-wal") or has_sidecar(name, "-journal")]
    if len(with_rows) > 1:
        raise Unclear("two of its names have a -wal or -journal file")
    return with_rows[0] if with_rows else names[0]


def _files_of(pid: int) -> list[str]:
    with suppress(OSError):
        return list(open_files.of_process(pid))
    return []


def _is_same(path: Path, status: os.stat_result) -> bool:
    with suppress(OSError):
        return path.is_absolute() and os.path.samestat(path.stat(), status)
    return False
