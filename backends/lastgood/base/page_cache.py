"""Advice to Linux on which files will be read soon, and which will not. It only saves time, so failures are ignored."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar

from lastgood.base.nofollow import opened_file

Item = TypeVar("Item")

#: How many files are asked of the disk before their turn, and how much of each.
AHEAD_FILES = 16
_AHEAD_BYTES = 4 << 20
#: The kernel cuts a longer piece of advice short, to what the device takes in one request.
_ADVICE_BYTES = 512 << 10
#: Smaller writes are better gathered in the cache than sent to the disk one by one.
_WORTH_FORGETTING_BYTES = 32 << 10


def read_ahead(path: bytes, folder: int | None = None) -> None:
    """Have the disk fetch the start of a file, without waiting for it."""
    if sys.platform == "linux":
        with suppress(OSError), opened_file(path, folder) as descriptor:
            for offset in range(0, min(_AHEAD_BYTES, os.fstat(descriptor).st_size), _ADVICE_BYTES):
                os.posix_fadvise(descriptor, offset, _ADVICE_BYTES, os.POSIX_FADV_WILLNEED)


def forget(descriptor: int, offset: int, size: int) -> None:
    """Send bytes that were just written on to the disk, and drop those that are already there from the cache."""
    if sys.platform == "linux" and size >= _WORTH_FORGETTING_BYTES:
        with suppress(OSError):
            os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_DONTNEED)


def in_turn(items: Sequence[Item], ask_for: Callable[[Item], None]) -> Iterator[Item]:
    """Yield each item, once `ask_for` has had it and the few that follow."""
    coming = iter(items)
    for number, item in enumerate(items):
        for later in islice(coming, 1 if number else AHEAD_FILES):
            ask_for(later)
        yield item


def files_in_turn(top: Path, paths: Sequence[bytes]) -> Iterator[bytes]:
    """Yield each of the paths below `top`, while the disk fetches those that follow."""
    prefix = bytes(top) + b"/"
    return in_turn(paths, lambda path: read_ahead(prefix + path))
