"""Writing among an agent's files without changing who owns them, or who may change them."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lastgood.base import rights


@contextmanager
def writable(folder: Path) -> Iterator[None]:
    """Add to a folder that may be read-only, and leave its mode and time as they were."""
    before = folder.stat()
    locked = not os.access(folder, os.W_OK)
    if locked:
        folder.chmod(before.st_mode | stat.S_IRWXU)
    try:
        yield
    finally:
        if locked:
            folder.chmod(stat.S_IMODE(before.st_mode))
        with suppress(PermissionError):
            os.utime(folder, ns=(before.st_atime_ns, before.st_mtime_ns))


def copy_owner(source: os.stat_result, target: Path) -> None:
    rights.set_owner(target, source.st_uid, source.st_gid)
