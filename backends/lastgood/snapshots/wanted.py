"""The blocks that a restore still waits for, and where each belongs."""

import threading
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from lastgood.snapshots import blocks, packs
from lastgood.snapshots.block_index import BlockIndex
from lastgood.snapshots.blocks import ZERO_ID, malformed
from lastgood.snapshots.tree import Placed
from lastgood.snapshots.writing import Run, first_of_each_link_group


class Wanted:
    """A place is the number of a block among those of all the files, end to end."""

    def __init__(self, entries: Sequence[Placed], get_list: Callable[[bytes], bytes]) -> None:
        self.total_bytes = 0
        self._entries = entries
        self._one_taker = threading.Lock()
        #: For each file with bytes: its number among the entries, and its first place.
        self._files, self._starts = array("i"), array("i")
        #: The first place of each block, and by that, any further ones.
        self._first = BlockIndex()
        self._further: dict[int, array[int]] = defaultdict(lambda: array("i"))
        self._is_waiting = bytearray()
        for number in first_of_each_link_group(entries):
            content, start = entries[number].entry.content, len(self._is_waiting)
            self.total_bytes += content.size
            self._files.append(number)
            self._starts.append(start)
            for place, block_id in enumerate(blocks.each_id(blocks.unfold(content, get_list)), start):
                self._is_waiting.append(block_id != ZERO_ID)
                if block_id != ZERO_ID and (first := self._first.add(block_id, place)) is not None:
                    self._further[first].append(place)
        self._starts.append(len(self._is_waiting))

    def is_in(self, table: bytes) -> bool:
        return any(self._first.get(block_id) is not None for block_id in packs.ids_in(table))

    def incomplete_paths(self) -> list[bytes]:
        if not self._is_waiting.count(True):
            return []
        spans = zip(self._files, pairwise(self._starts), strict=True)
        return [self._entries[number].path for number, span in spans if self._is_waiting.count(True, *span)]

    def take(self, table: bytes) -> Iterator[list[Run]]:
        """Where a pack's blocks go, in batches. Neighbours in both pack and file become one run."""
        runs: list[Run] = []
        size = number = file_start = file_end = 0
        content, last_place = blocks.EMPTY, None
        for place, start, length in self._claim(table):
            if not file_start <= place < file_end:
                file = bisect_right(self._starts, place) - 1
                number, file_start, file_end = self._files[file], self._starts[file], self._starts[file + 1]
                content, last_place = self._entries[number].entry.content, None
            offset = (place - file_start) * content.block_size
            if length != (content.block_size if place + 1 < file_end else content.size - offset):
                raise malformed("a block has the wrong length")
            if runs and last_place == place - 1 and runs[-1].end == start:
                runs[-1].end += length
            else:
                runs.append(Run(number, offset, start, start + length))
            size, last_place = size + length, place
            if size > 2 * packs.TARGET_BYTES:
                yield runs
                runs, size = [], 0
        yield runs

    def _claim(self, table: bytes) -> Iterator[tuple[int, int, int]]:
        """The place of each block that is waited for, and its start and length in the pack."""
        claimed, start = [], 0
        # A block can lie in two packs, and both may be open at once.
        with self._one_taker:
            for block_id, length in packs.ROW.iter_unpack(table):
                if (place := self._first.get(block_id)) is not None and self._is_waiting[place]:
                    self._is_waiting[place] = False
                    claimed.append((place, start, length))
                start += length
        yield from claimed
        for first, start, length in claimed if self._further else ():
            for place in self._further.pop(first, ()):
                self._is_waiting[place] = False
                yield place, start, length
