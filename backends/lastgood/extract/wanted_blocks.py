"""The blocks that a restore still waits for, and where each belongs."""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, chain, pairwise

import msgspec

from lastgood.extract.tree_writer import Piece, first_of_each_link_group
from lastgood.format import blocks, packs
from lastgood.format.block_index import BlockIndex
from lastgood.format.blocks import ID_BYTES, ZERO_ID, malformed
from lastgood.format.tree import Placed


class _Stretch(msgspec.Struct, gc=False):
    """Blocks that follow each other both in a pack and among the positions."""

    position: int
    row: int
    count: int


class WantedBlocks:
    """Tells where each block of an opened pack must be written, and which files still lack a block.

    A "position" is the number of a block among those of all the files, laid end to end.
    """

    def __init__(
        self, entries: Sequence[Placed], get_list: Callable[[bytes], bytes], only: Mapping[int, bytes] | None = None
    ) -> None:
        """`only` gives the files that are wanted, by number, each with its block ids. An id of zeros is not."""
        self.total_bytes = 0
        self._entries = entries
        #: For each file with bytes: its number among the entries, and its first position.
        self._files, self._starts = array("i"), array("i", [0])
        ids = bytearray()
        for number in first_of_each_link_group(entries) if only is None else only:
            if (content := entries[number].entry.content).size:
                self.total_bytes += content.size
                ids += blocks.unfold(content, get_list) if only is None else only[number]
                self._files.append(number)
                self._starts.append(len(ids) // ID_BYTES)
        self._positions = BlockIndex(ids)
        #: Only a block's first position waits. Its repeats are filled along with that.
        self._is_waiting = self._positions.is_first.copy()
        if (hole := self._positions.get(ZERO_ID)) is not None:
            self._is_waiting[hole] = False

    def is_in(self, table: bytes) -> bool:
        """Whether the pack with this table holds any block of the files."""
        return any(self._positions.get(block_id) is not None for block_id in packs.ids_in(table))

    def incomplete_paths(self) -> list[bytes]:
        if True not in self._is_waiting:
            return []
        is_lacking = self._is_waiting.copy()
        for first, repeats in self._positions.repeats.items():
            for position in repeats:
                is_lacking[position] = is_lacking[first]
        spans = zip(self._files, pairwise(self._starts), strict=True)
        return [self._entries[number].path for number, span in spans if is_lacking.count(True, *span)]

    def take(self, pack: packs.Plain) -> Iterator[list[Piece]]:
        """The blocks of a pack that are still waited for, as pieces of files, in batches of bounded size."""
        edges = list(accumulate(packs.lengths_in(pack.table), initial=0))
        claimed = self._claim(pack.table)
        pieces: list[Piece] = []
        size = 0
        for stretch in chain(claimed, self._repeats_of(claimed)):
            pieces += self._by_file(stretch, edges, pack.blocks)
            size += edges[stretch.row + stretch.count] - edges[stretch.row]
            if size > 2 * packs.TARGET_BYTES:
                yield pieces
                pieces, size = [], 0
        yield pieces

    def _claim(self, table: bytes) -> list[_Stretch]:
        """The first positions of the blocks that are waited for. They wait no longer."""
        claimed: list[_Stretch] = []
        for row, block_id in enumerate(packs.ids_in(table)):
            if (position := self._positions.get(block_id)) is None or not self._is_waiting[position]:
                continue
            self._is_waiting[position] = False
            if claimed and (last := claimed[-1]).position + last.count == position and last.row + last.count == row:
                last.count += 1
            else:
                claimed.append(_Stretch(position, row, 1))
        return claimed

    def _repeats_of(self, claimed: list[_Stretch]) -> Iterator[_Stretch]:
        repeats = self._positions.repeats
        for stretch in claimed:
            for first in filter(repeats.__contains__, range(stretch.position, stretch.position + stretch.count)):
                for position in repeats[first]:
                    yield _Stretch(position, stretch.row + first - stretch.position, 1)

    def _by_file(self, stretch: _Stretch, edges: list[int], data: memoryview) -> Iterator[Piece]:
        """`edges` are where the pack's blocks start, and where the last one ends."""
        row, last_row = stretch.row, stretch.row + stretch.count
        file = bisect_right(self._starts, stretch.position) - 1
        passed = stretch.position - self._starts[file]
        while row < last_row:
            content = self._entries[number := self._files[file]].entry.content
            offset, start = passed * content.block_size, edges[row]
            end = start + min((last_row - row) * content.block_size, content.size - offset)
            expected = [*range(start, end, content.block_size), end]
            if edges[row : row + len(expected)] != expected:
                raise malformed("a block has the wrong length")
            yield Piece(number, offset, data[start:end])
            row, file, passed = row + len(expected) - 1, file + 1, 0
