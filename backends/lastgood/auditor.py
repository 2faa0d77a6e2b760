"""Everything that can be done with public keys and read access. Nothing reachable from here can write."""

from typing import TYPE_CHECKING

from lastgood import agents
from lastgood.access import ReadOnlyAccess
from lastgood.home import Home
from lastgood.ledger.keylog import Retention
from lastgood.ledger.snapshot import History
from lastgood.local.audit_log import AuditLogReader, Event
from lastgood.local.catalogue import CatalogueReader
from lastgood.progress import Progress, silent
from lastgood.proof import verifying
from lastgood.settings import Agent

if TYPE_CHECKING:
    from lastgood.keys.managing import ListedKey
    from lastgood.recovery.model import Restore
    from lastgood.recovery.quarantine import QuarantineEntry


class Auditor:
    def __init__(self, home: Home | None = None) -> None:
        self.home = home or Home.default()

    def agent_names(self) -> list[str]:
        return agents.names(self.home)

    def agent(self, name: str) -> Agent:
        return agents.find(self.home, name)

    def agents(self) -> list[Agent]:
        return agents.every(self.home)

    def history(self, name: str) -> History:
        with self._access(name) as access:
            return access.history()

    def catalogued_history(self, name: str) -> History | None:
        """As last read. No host or vault is reached."""
        return CatalogueReader(self.home.state).history(name)

    def verify(self, name: str, *, deep: bool = False, progress: Progress = silent) -> verifying.Verification:
        with self._access(name) as access:
            if deep:
                verifying.hash_packs(access.assessment, progress)
            return verifying.summarise(access.assessment, access.history(), deep=deep)

    def keys(self, name: str) -> "list[ListedKey]":
        from lastgood.keys.managing import listing

        with self._access(name) as access:
            return listing(access.ledger)

    def retention(self, name: str) -> Retention | None:
        with self._access(name) as access:
            return access.ledger.keys.current.retention

    def quarantine(self, name: str) -> "list[QuarantineEntry]":
        from lastgood.recovery import quarantine

        with self._access(name) as access, access.connect_read_only() as host:
            return host.ask(quarantine.list_entries, access.agent)

    def latest_restore(self, name: str) -> "Restore | None":
        from lastgood.local.journal import JournalReader

        return JournalReader(self.home.state).latest(name)

    def audit_log(self) -> list[Event]:
        return AuditLogReader(self.home.state).events()

    def _access(self, name: str) -> ReadOnlyAccess:
        return ReadOnlyAccess(self.home, self.agent(name))
