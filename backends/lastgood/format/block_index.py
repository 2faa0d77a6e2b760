"""A table from block ids to their numbers. It takes a fifth of the memory of a dict, which counts for large states."""

from array import array
from collections import defaultdict

from lastgood.format.blocks import ID_BYTES, each_id

_FREE = -1


class BlockIndex:
    """A hash table of numbers, with linear probing. A snapshot can name any ids: Python's salted hash spreads them."""

    def __init__(self, ids: bytearray) -> None:
        #: End to end, by number.
        self.ids = ids
        #: The further numbers of each id that comes more than once, by its first.
        self.repeats: dict[int, array[int]] = defaultdict(lambda: array("i"))
        #: By number, whether no id before it is the same.
        self.is_first = bytearray([True]) * len(self)
        self._after_last_found = 0
        self._make_room(2)

    def __len__(self) -> int:
        return len(self.ids) // ID_BYTES

    def get(self, block_id: bytes) -> int | None:
        """The first number of a block. Ids are mostly asked for in their order here, so the next one is tried first."""
        number = self._after_last_found
        is_next = self.ids.startswith(block_id, number * ID_BYTES) and self.is_first[number]
        if not is_next and (number := self._slots[self._slot_of(block_id)]) == _FREE:
            return None
        self._after_last_found = number + 1
        return number

    def add(self, block_id: bytes) -> None:
        """Give the next number to an id that is not in the table yet."""
        self._slots[self._slot_of(block_id)] = count = len(self)
        self.ids += block_id
        self.is_first.append(True)
        if 3 * count > 2 * len(self._slots):
            self._make_room(4)

    def _slot_of(self, block_id: bytes) -> int:
        """The slot that holds the id, or else the free one that would."""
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
                self.is_first[number] = False
