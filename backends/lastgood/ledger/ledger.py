"""All the signed records of one agent, checked against each other and against what we saw before."""

from collections.abc import Iterator
from typing import Any

import msgspec

from lastgood.findings import Finding, Level
from lastgood.ledger import records
from lastgood.ledger.keylog import KeyLog
from lastgood.ledger.log import Log
from lastgood.ledger.manifest import Manifest
from lastgood.ledger.memory import Mark, Memory
from lastgood.ledger.records import Record
from lastgood.settings import Agent
from lastgood.vaults import layout
from lastgood.vaults.base import Vault, VaultReader
from lastgood.vaults.copies import Copies, store


class Ledger:
    def __init__(self, copies: Copies[VaultReader], agent: Agent, memory: Memory) -> None:
        self.copies = copies
        self.agent = agent
        self.memory = memory
        copies.refresh()
        self.keys = KeyLog(copies, agent.name, agent.owner, memory.keys)
        self.chain = Log(layout.CHAIN, "snapshot record", Manifest, agent.name)
        self.chain.read(copies, lambda signer, link: self.keys.allows(self.keys.current.hosts, signer, link.digest))

    @property
    def logs(self) -> list[Log[Any]]:
        return [self.keys.log, self.chain]

    def next_link(self, log: Log[Any]) -> tuple[int, str | None]:
        """The number and predecessor of a new record.

        After a rollback it follows the record that we remember, so that the loss stays plain to every reader.
        """
        known = [Mark(log.newest.link.seq, log.newest.link.digest)] if log.newest else []
        known += [mark for _, lost_from, mark in self._lost_marks() if lost_from is log]
        head = max(known, key=lambda mark: mark.seq, default=None)
        return log.next_seq(head.seq if head else 0), head.digest if head else None

    def append(self, copies: Copies[Vault], log: Log[Record], record: Record, secret: bytes) -> str:
        """Sign a record, store it in every working vault, and return its digest."""
        data = records.sign(record, secret)
        store(copies, layout.record(log.folder, record.seq), data)
        return log.add(record, data, [vault.address for vault in copies.working])

    def findings(self) -> Iterator[Finding]:
        for log in self.logs:
            yield from log.findings()
        for address, log, mark in self._lost_marks():
            yield Finding(
                Level.DAMAGE,
                f"The vault {address} was rolled back or cut short: it held the {log.noun} {mark.seq}, "
                "and no longer does.",
                "Put the newer copy of the vault back if you have one. Find out who had access to it.",
                f"rollback:{log.folder}:{mark.seq}:{mark.digest[:16]}",
            )

    def remembered(self) -> Memory:
        """The memory, moved on to what the vaults hold now. The mark of a lost record stays."""
        marks = {address: dict(self.memory.marks.get(address, {})) for address in self.agent.vaults}
        lost = {(address, log.folder) for address, log, _ in self._lost_marks()}
        for log in self.logs:
            for digest, sound in log.sound.items():
                for address in sound.link.vaults:
                    if (address, log.folder) not in lost:
                        marks[address][log.folder] = Mark(sound.link.seq, digest)
        keys = tuple((sound.link.seq, sound.link.data) for sound in self.keys.log.sound.values())
        return msgspec.structs.replace(self.memory, keys=keys, marks=marks)

    def _lost_marks(self) -> Iterator[tuple[str, Log[Any], Mark]]:
        for vault in self.copies.working:
            for log in self.logs:
                mark = self.memory.marks.get(vault.address, {}).get(log.folder)
                if mark and not any(link.digest == mark.digest and vault.address in link.vaults for link in log.links):
                    yield vault.address, log, mark
