"""Collecting new blocks into packs, and sending those off."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass

from lastgood.snapshots import blocks, packs
from lastgood.snapshots.blocks import ID_BYTES, ZERO_ID, Content
from lastgood.snapshots.hints import Hints, SentPack
from lastgood.snapshots.workers import Workers
from lastgood.vaults import layout
from lastgood.vaults.base import Vault
from lastgood.vaults.copies import Copies, store


@dataclass
class PackUse:
    pack: SentPack
    total_bytes: int = 0
    live_bytes: int = 0

    @property
    def is_mostly_dead(self) -> bool:
        return 2 * self.live_bytes < self.total_bytes


class Sender:
    def __init__(self, copies: Copies[Vault], workers: Workers, hints: Hints, recipients: list[str]) -> None:
        self.recipients = " ".join(recipients)
        self.sent_bytes = 0
        self._copies = copies
        self._workers = workers
        self._hints = hints
        self._in_flight: deque[tuple[Future[SentPack], Callable[[SentPack], None]]] = deque()

    def send(self, pack: packs.Plain, is_tree: bool, then: Callable[[SentPack], None]) -> None:
        """Waits while the window is full. `then` runs on this thread, once the pack is stored."""
        while len(self._in_flight) >= self._workers.window - 1:
            self._finish_oldest()
        self._in_flight.append((self._workers.threads.submit(self._seal_and_store, pack, is_tree), then))

    def drain(self) -> None:
        while self._in_flight:
            self._finish_oldest()

    def settle(self) -> None:
        """Let the packs in flight land or fail, after the run itself has failed."""
        wait([future for future, _ in self._in_flight])

    def _finish_oldest(self) -> None:
        future, then = self._in_flight.popleft()
        sent = future.result()
        self.sent_bytes += sent.size
        then(sent)

    def _seal_and_store(self, pack: packs.Plain, is_tree: bool) -> SentPack:
        sealed = self._workers.ask(len(pack.blocks), packs.seal, pack, self.recipients.split())
        sent = SentPack(sealed.name, is_tree, len(sealed.data), self.recipients, pack.table)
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
        self._uses = [PackUse(pack) for pack in stored if pack.is_tree == is_tree]
        # Where each block lies. None once this snapshot has counted it.
        self._places: dict[bytes, PackUse | None] = {ZERO_ID: None}
        for use in self._uses:
            for block_id, length in packs.ROW.iter_unpack(use.pack.table):
                self._places[block_id] = use
                use.total_bytes += length
        self._table = bytearray()
        self._blocks: list[bytes] = []
        self._pending_bytes = 0

    @property
    def used(self) -> list[PackUse]:
        return [use for use in self._uses if use.live_bytes]

    def put(self, block: bytes) -> bytes:
        block_id = blocks.block_id(self._key, block)
        if block_id not in self._places:
            self._places[block_id] = None
            self._table += packs.ROW.pack(block_id, len(block))
            self._blocks.append(block)
            self._pending_bytes += len(block) + packs.ROW.size
            if self._pending_bytes >= packs.TARGET_BYTES:
                self._flush()
        elif use := self._places[block_id]:
            self._places[block_id] = None
            use.live_bytes += len(block)
        return block_id

    def put_document(self, data: bytes) -> Content:
        ids = b"".join(map(self.put, blocks.split(data, blocks.FILE_BLOCK_BYTES)))
        return blocks.fold(ids, len(data), blocks.FILE_BLOCK_BYTES, self.put)

    def reuse(self, ids: bytes, size: int) -> bool:
        """Lean on a file's blocks without reading it. False if any of them is not stored."""
        block_ids = blocks.split(ids, ID_BYTES)
        if not all(map(self._places.__contains__, block_ids)):
            return False
        for block_id in block_ids:
            if use := self._places[block_id]:
                self._places[block_id] = None
                use.live_bytes += min(size, blocks.FILE_BLOCK_BYTES)
            size -= blocks.FILE_BLOCK_BYTES
        return True

    def finish(self) -> None:
        """For a large state, knowing every block takes more memory than all else."""
        self._flush()
        self._places.clear()

    def _flush(self) -> None:
        if self._blocks:
            pack = packs.Plain(bytes(self._table), memoryview(b"".join(self._blocks)))
            size = len(pack.blocks)
            self._table, self._blocks, self._pending_bytes = bytearray(), [], 0
            self._sender.send(pack, self._is_tree, lambda sent: self._uses.append(PackUse(sent, size, size)))
