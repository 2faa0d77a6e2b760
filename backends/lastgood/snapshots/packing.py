"""Collecting new blocks into packs, and sending those off."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import compress

from lastgood import allocator
from lastgood.cores import core_count
from lastgood.snapshots import blocks, packs
from lastgood.snapshots.block_index import BlockIndex
from lastgood.snapshots.blocks import ZERO_ID, Content
from lastgood.snapshots.hints import Hints, SentPack
from lastgood.vaults import layout
from lastgood.vaults.base import Vault
from lastgood.vaults.copies import Copies, store


@dataclass
class PackUse:
    pack: SentPack
    total_bytes: int
    live_bytes: int

    @property
    def is_mostly_dead(self) -> bool:
        return 2 * self.live_bytes < self.total_bytes


class Sender:
    """Seals on threads. zstd is most of that work and needs no GIL, so processes would only add copying."""

    def __init__(self, copies: Copies[Vault], hints: Hints, recipients: list[str]) -> None:
        allocator.tune_for_packs()
        self.recipients = " ".join(recipients)
        self.sent_bytes = 0
        self._copies = copies
        self._hints = hints
        #: The most packs in flight, which is what bounds memory: one for each core, and one on its way out.
        self._window = core_count() + 1
        self._threads = ThreadPoolExecutor(self._window)
        self._in_flight: deque[tuple[Future[SentPack], Callable[[SentPack], None]]] = deque()

    def send(self, table: bytes, blocks: list[bytes], is_tree: bool, then: Callable[[SentPack], None]) -> None:
        """Waits while the window is full. `then` runs on this thread, once the pack is stored."""
        while len(self._in_flight) >= self._window:
            self._finish_oldest()
        self._in_flight.append((self._threads.submit(self._seal_and_store, table, blocks, is_tree), then))

    def drain(self) -> None:
        while self._in_flight:
            self._finish_oldest()

    def close(self) -> None:
        """Should the run have failed, the packs in flight still land or fail."""
        self._threads.shutdown()

    def _finish_oldest(self) -> None:
        future, then = self._in_flight.popleft()
        sent = future.result()
        self.sent_bytes += sent.size
        then(sent)

    def _seal_and_store(self, table: bytes, blocks: list[bytes], is_tree: bool) -> SentPack:
        sealed = packs.seal(table, blocks, self.recipients.split())
        sent = SentPack(sealed.name, is_tree, len(sealed.data), self.recipients, table)
        # The hint comes first. One without its pack is dropped by the next run; a pack without one is sent again.
        self._hints.add_pack(sent)
        store(self._copies, layout.pack(sealed.name), sealed.data)
        return sent


class Packer:
    """Data blocks and tree blocks each have one, so that listing a snapshot needs none of its data."""

    def __init__(self, sender: Sender, block_key: bytes, stored: list[SentPack], *, is_tree: bool) -> None:
        self._sender = sender
        self._key = block_key
        self._is_tree = is_tree
        # Newest first, since a block that was sent again is counted where it is found first.
        self._stored = [pack for pack in reversed(stored) if pack.is_tree == is_tree]
        self._sent: list[PackUse] = []
        self._index = BlockIndex(bytearray().join(b"".join(packs.ids_in(pack.table)) for pack in self._stored))
        #: By a block's number, whether this snapshot needs it.
        self._is_live = bytearray(len(self._index))
        self._table = bytearray()
        self._blocks: list[bytes] = []
        self._pending_bytes = 0

    def put(self, batch: list[bytes]) -> bytes:
        """Returns their ids, joined."""
        ids = blocks.block_ids(self._key, batch)
        for block_id, block in zip(blocks.each_id(ids), batch, strict=True):
            if (number := self._index.get(block_id)) is not None:
                self._is_live[number] = True
            elif block_id != ZERO_ID:
                self._add(block_id, block)
        return ids

    def put_document(self, data: bytes) -> Content:
        ids = self.put(blocks.split(data, blocks.FILE_BLOCK_BYTES))
        return blocks.fold(ids, len(data), blocks.FILE_BLOCK_BYTES, self.put)

    def reuse(self, ids: bytes) -> bool:
        """Lean on a file's blocks without reading it. False if any of them is not stored."""
        numbers = []
        for block_id in blocks.each_id(ids):
            if (number := self._index.get(block_id)) is not None:
                numbers.append(number)
            elif block_id != ZERO_ID:
                return False
        for number in numbers:
            self._is_live[number] = True
        return True

    def finish(self) -> list[PackUse]:
        """The packs that the snapshot needs, once all are stored."""
        self._flush()
        uses, first = [], 0
        for pack in self._stored:
            lengths = list(packs.lengths_in(pack.table))
            if live_bytes := sum(compress(lengths, self._is_live[first : first + len(lengths)])):
                uses.append(PackUse(pack, sum(lengths), live_bytes))
            first += len(lengths)
        self._sender.drain()
        return uses[::-1] + self._sent

    def _add(self, block_id: bytes, block: bytes) -> None:
        self._index.add(block_id)
        self._is_live.append(True)
        self._table += packs.ROW.pack(block_id, len(block))
        self._blocks.append(block)
        self._pending_bytes += len(block) + packs.ROW.size
        if self._pending_bytes >= packs.TARGET_BYTES:
            self._flush()

    def _flush(self) -> None:
        if self._blocks:
            table, pending, size = bytes(self._table), self._blocks, self._pending_bytes - len(self._table)
            self._table, self._blocks, self._pending_bytes = bytearray(), [], 0
            self._sender.send(table, pending, self._is_tree, lambda sent: self._sent.append(PackUse(sent, size, size)))
