"""Blocks, their keyed ids, and the tree of id lists that gives any content one short name."""

import struct
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Annotated

import msgspec
from blake3 import blake3

from lastgood.errors import Damaged

ID_BYTES = 16
FILE_BLOCK_BYTES = 64 << 10
#: Small lists keep the cost of scattered page writes low.
LIST_BYTES = 64 * ID_BYTES
#: A block of zeros is never stored, and comes back as a hole.
ZERO_ID = bytes(ID_BYTES)
#: For a whole snapshot: 1 TiB of files, or 64 GiB of 4 KiB pages. It bounds the memory that a reader needs.
MAX_BLOCKS = 1 << 24

_ZEROS = bytes(FILE_BLOCK_BYTES)
_ID = struct.Struct(f"{ID_BYTES}s")


class Content(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A reference to some bytes in a snapshot, such as a file's.

    `id` is that of the only block, or of the top list in a tree of id lists, whose depth follows from the size.
    """

    size: Annotated[int, msgspec.Meta(ge=0)]
    block_size: Annotated[int, msgspec.Meta(ge=512, le=FILE_BLOCK_BYTES)]
    id: Annotated[bytes, msgspec.Meta(min_length=ID_BYTES, max_length=ID_BYTES)]

    @property
    def block_count(self) -> int:
        return -(-self.size // self.block_size)


EMPTY = Content(0, FILE_BLOCK_BYTES, ZERO_ID)
#: Takes blocks, and returns their ids, joined.
Put = Callable[[list[bytes]], bytes]


def block_ids(key: bytes, blocks: Iterable[bytes | memoryview]) -> bytes:
    """The ids of some blocks, joined. They share a hasher, since making one costs a quarter of hashing a page."""
    hasher, ids = blake3(key=key), []
    for block in blocks:
        hasher.reset()
        ids.append(ZERO_ID if _ZEROS.startswith(block) else hasher.update(block).digest(ID_BYTES))
    return b"".join(ids)


def split(data: bytes, size: int) -> list[bytes]:
    return [data[start : start + size] for start in range(0, len(data), size)]


def each_id(ids: bytes | bytearray) -> Iterator[bytes]:
    return chain.from_iterable(_ID.iter_unpack(ids))


def fold(ids: bytes, size: int, block_size: int, put_lists: Put) -> Content:
    """Name content by its block ids. `put_lists` is given the lists that this needs."""
    while len(ids) > ID_BYTES:
        ids = put_lists(split(ids, LIST_BYTES))
    return Content(size, block_size, ids or ZERO_ID)


def unfold(content: Content, get_list: Callable[[bytes], bytes]) -> bytes:
    """The block ids of some content, joined."""
    if 0 < content.size <= content.block_size:
        return content.id
    if content.block_count > MAX_BLOCKS:
        raise malformed(f"a file of {content.size:,} bytes is over the limit")
    lengths = [content.block_count * ID_BYTES]
    while lengths[-1] > ID_BYTES:
        lengths.append(-(-lengths[-1] // LIST_BYTES) * ID_BYTES)
    ids = content.id[: lengths.pop()]
    for length in reversed(lengths):
        ids = join_blocks(ids, length, LIST_BYTES, get_list)
    return ids


def join_blocks(ids: bytes, size: int, block_size: int, get: Callable[[bytes], bytes]) -> bytes:
    """Put content together from its blocks, which `get` fetches by id."""
    parts = []
    for start, block_id in zip(range(0, size, block_size), split(ids, ID_BYTES), strict=True):
        length = min(block_size, size - start)
        block = bytes(length) if block_id == ZERO_ID else get(block_id)
        if len(block) != length:
            raise malformed("a block has the wrong length")
        parts.append(block)
    return b"".join(parts)


def malformed(problem: str) -> Damaged:
    return Damaged(
        f"The snapshot is malformed: {problem}.", "Choose another. If the host may be compromised, revoke its key."
    )
