"""A number for each block id, in a fifth of the memory that a dict would take."""

import struct

from lastgood.snapshots.blocks import ID_BYTES

_RECORD = struct.Struct(f"={ID_BYTES}sI")
_RECORD_BYTES, _pack, _unpack_from = _RECORD.size, _RECORD.pack, _RECORD.unpack_from
_LAST_BUCKET = 0xFFFF


class BlockIndex:
    def __init__(self) -> None:
        # A snapshot can name any ids it likes. Python's salted hash spreads even those.
        self._buckets = [b""] * (_LAST_BUCKET + 1)

    def get(self, block_id: bytes) -> int | None:
        records = self._buckets[hash(block_id) & _LAST_BUCKET]
        at = records.find(block_id)
        while at > 0 and at % _RECORD_BYTES:
            at = records.find(block_id, at + 1)
        return None if at < 0 else _unpack_from(records, at)[1]

    def add(self, block_id: bytes, number: int) -> int | None:
        """An id that is there keeps its number, which is then returned."""
        bucket = hash(block_id) & _LAST_BUCKET
        if self._buckets[bucket].find(block_id) >= 0 and (known := self.get(block_id)) is not None:
            return known
        self._buckets[bucket] += _pack(block_id, number)
        return None
