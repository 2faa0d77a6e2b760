"""Block ids, numbered in order, in a fifth of the memory that a dict would take."""

from array import array
from collections import defaultdict

from lastgood.snapshots.blocks import ID_BYTES, each_id

_FREE = -1


class BlockIndex:
    """A hash table of numbers, with linear probing. A snapshot can name any ids: Python's salted hash spreads them."""

    def __init__(self, ids: bytearray) -> None:
        #: End to end, by number.
        self.ids = ids
        #: The further numbers of each id that comes more than once, by its first.
        self.repeats: dict[int, array[int]] = defaultdict(lambda: array("i"))
        self._make_room(2)

    def __len__(self) -> int:
        return len(self.ids) // ID_BYTES

    def get(self, block_id: bytes) -> int | None:
        """Its first number."""
        number = self._slots[self._slot_of(block_id)]
        return None if number == _FREE else number

    def add(self, block_id: bytes) -> None:
        """One that is not there yet."""
        self._slots[self._slot_of(block_id)] = count = len(self)
        self.ids += block_id
        if 3 * count > 2 * len(self._slots):
            self._make_room(4)

    def _slot_of(self, block_id: bytes) -> int:
        """The one that holds it, or else the one that would."""
        slot = hash(block_id) % len(self._slots)
        while (number := self._slots[slot]) != _FREE and not self.ids.startswith(block_id, number * ID_BYTES):
            # Below zero, it goes on from the end.
            slot -= 1
        return slot

    def _make_room(self, slots_per_id: int) -> None:
        self._slots = slots = array("i", [_FREE]) * (size := slots_per_id * len(self) + 1024)
        self.repeats.clear()
        for number, block_id in enumerate(each_id(self.ids)):
            # Most first probes find a free slot, and making those here spares a call for each id.
            if slots[slot := hash(block_id) % size] == _FREE or slots[slot := self._slot_of(block_id)] == _FREE:
                slots[slot] = number
            else:
                self.repeats[slots[slot]].append(number)
