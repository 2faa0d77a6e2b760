"""A number for each block id, in little memory.

A dict is three times as quick as the buckets here and five times as large, so only the first ids go into one.
"""

import struct

from lastgood.snapshots.blocks import ID_BYTES

_RECORD = struct.Struct(f"={ID_BYTES}sI")
_RECORD_BYTES, _pack, _unpack_from = _RECORD.size, _RECORD.pack, _RECORD.unpack_from
_LAST_BUCKET = 0xFFFF
#: About 15 MB.
_MOST_IN_DICT = 1 << 17


class BlockIndex:
    def __init__(self) -> None:
        self._early: dict[bytes, int] = {}
        # A snapshot can name any ids it likes. Python's salted hash spreads even those.
        self._buckets = [b""] * (_LAST_BUCKET + 1)

    def get(self, block_id: bytes) -> int | None:
        if (known := self._early.get(block_id)) is not None or len(self._early) < _MOST_IN_DICT:
            return known
        records = self._buckets[hash(block_id) & _LAST_BUCKET]
        at = records.find(block_id)
        while at > 0 and at % _RECORD_BYTES:
            at = records.find(block_id, at + 1)
        return None if at < 0 else _unpack_from(records, at)[1]

    def add(self, block_id: bytes, number: int) -> int | None:
        """An id that is there keeps its number, which is then returned."""
        if block_id in self._early:
            return self._early[block_id]
        if len(self._early) < _MOST_IN_DICT:
            self._early[block_id] = number
            return None
        bucket = hash(block_id) & _LAST_BUCKET
        if self._buckets[bucket].find(block_id) >= 0 and (known := self.get(block_id)) is not None:
            return known
        self._buckets[bucket] += _pack(block_id, number)
        return None
