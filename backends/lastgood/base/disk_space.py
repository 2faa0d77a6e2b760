"""Leaving room on a disk that an agent may be writing to."""

import errno
import shutil
from pathlib import Path

from lastgood.base import text

_RESERVE_SHARE = 0.05
_MOST_RESERVE_BYTES = 256 << 20


class NoRoom(OSError):
    """A write was not begun, because it would leave too little room."""


def require(folder: Path, size: int, *, is_avoidable: bool = False) -> None:
    """Raise NoRoom unless `size` bytes fit with a reserve to spare. A write that `is_avoidable` must leave more."""
    usage = shutil.disk_usage(folder)
    reserve = min(int(_RESERVE_SHARE * usage.total), _MOST_RESERVE_BYTES)
    if is_avoidable:
        reserve += size // 2
    if usage.free < size + reserve:
        words = f"{text.size(size)} more would leave too little of the {text.size(usage.free)} that are free"
        raise NoRoom(errno.ENOSPC, words, str(folder))
