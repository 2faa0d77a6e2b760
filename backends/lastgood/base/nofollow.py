"""Holding a file or a folder by its descriptor, so that no link can take its place."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path, PurePosixPath


def opened_folder(name: bytes | Path, parent: int | None = None) -> AbstractContextManager[int]:
    return _opened(name, parent, os.O_DIRECTORY)


def opened_file(name: bytes | Path, parent: int | None = None) -> AbstractContextManager[int]:
    """Open a file for reading, and never through a link. If a pipe has taken its place, this does not wait."""
    return _opened(name, parent, os.O_NONBLOCK)


def first_bytes(path: Path, count: int) -> bytes:
    with opened_file(path) as descriptor, open(descriptor, "rb", closefd=False) as file:
        return file.read(count)


def inside(top: Path, relative: str | bytes) -> Path | None:
    """The path below `top`, or None if it or anything above it is a symbolic link."""
    path = top
    for part in PurePosixPath(os.fsdecode(relative)).parts:
        path /= part
        if part in ("/", "..") or os.path.islink(path):
            return None
    return path


@contextmanager
def _opened(name: bytes | Path, parent: int | None, flag: int) -> Iterator[int]:
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | flag, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
