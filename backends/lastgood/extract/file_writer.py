"""Putting bytes into the files of a tree that is being written. A worker does it straight from the pack it opened."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from lastgood.base import page_cache
from lastgood.base.nofollow import opened_folder
from lastgood.errors import explained
from lastgood.format import packs
from lastgood.hosts.operations import MINUTE, Session, command
from lastgood.vaults import layout
from lastgood.vaults.interface import read_file

_FOR_WRITING = os.O_WRONLY | os.O_NOFOLLOW


class Blank(msgspec.Struct, array_like=True, gc=False):
    """A file as it starts out: one hole of its full size."""

    path: bytes
    size: int


class Target(msgspec.Struct, array_like=True, gc=False):
    path: bytes
    #: The mode and mtime to leave it with.
    attributes: tuple[int, int] | None = None


#: For each stretch: its offset in the file, and its start and end in the pack.
Assignment = tuple[Target, list[tuple[int, int, int]]]


def make(top: int, blanks: Iterable[Blank]) -> None:
    for blank in blanks:
        descriptor = os.open(blank.path, _FOR_WRITING | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=top)
        try:
            os.ftruncate(descriptor, blank.size)
        finally:
            os.close(descriptor)


def fill(top: int, target: Target, parts: Iterable[tuple[int, memoryview]]) -> None:
    descriptor = os.open(target.path, _FOR_WRITING, dir_fd=top)
    try:
        for offset, data in parts:
            written = 0
            while written < len(data):
                written += page_cache.write_and_forget(descriptor, data[written:], offset + written)
        if target.attributes:
            mode, mtime_ns = target.attributes
            os.utime(descriptor, ns=(mtime_ns, mtime_ns))
            os.fchmod(descriptor, mode)
    finally:
        os.close(descriptor)


class _Held:
    def __init__(self) -> None:
        self.blocks = memoryview(b"")


@command("file_writer.hold", 5 * MINUTE)
def hold(session: Session, pack: packs.Sealed, identities: list[str], block_key: bytes) -> bytes:
    """Opens the pack and keeps its blocks, in place of the last one's. Returns its table."""
    held = session.keep(_Held, _Held)
    held.blocks = memoryview(b"")
    opened = packs.open_pack.function(session, pack, identities, block_key)
    held.blocks = opened.blocks
    return opened.table


@command("file_writer.hold_file", 5 * MINUTE)
def hold_file(session: Session, name: str, path: bytes, identities: list[str], block_key: bytes) -> bytes | None:
    """Like `hold`, and spares sending the pack here. None if the file is not a sound copy of it."""
    try:
        pack = packs.Sealed(name, read_file(Path(os.fsdecode(path))))
    except OSError:
        return None
    return hold.function(session, pack, identities, block_key) if layout.matches(name, pack.data) else None


@command("file_writer.prepare", 30 * MINUTE)
def prepare(session: Session, folder: bytes, blanks: list[Blank]) -> None:
    with _writing_into(folder) as top:
        make(top, blanks)


@command("file_writer.write", 30 * MINUTE)
def write(session: Session, folder: bytes, assignments: list[Assignment]) -> None:
    held = session.keep(_Held, _Held)
    with _writing_into(folder) as top:
        for target, stretches in assignments:
            fill(top, target, [(offset, held.blocks[start:end]) for offset, start, end in stretches])


@contextmanager
def _writing_into(folder: bytes) -> Iterator[int]:
    with explained(f"write into {os.fsdecode(folder)}"), opened_folder(folder) as top:
        yield top
