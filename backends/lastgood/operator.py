"""Everything that an operator can do."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from lastgood.access import Access
from lastgood.auditor import Auditor
from lastgood.errors import LastgoodError
from lastgood.home import Home
from lastgood.keys import secret_files, setting_up
from lastgood.keys.secret_files import Keyring, Passphrase
from lastgood.ledger.snapshot import History
from lastgood.local import audit_log, catalogue, database, journal
from lastgood.progress import Progress, silent
from lastgood.recovery.machine import Machine, Watcher
from lastgood.recovery.model import Restore
from lastgood.recovery.stages import Step
from lastgood.settings import AgentSettings
from lastgood.snapshots import extracting
from lastgood.snapshots.backup_operation import BackupResult, run_backup


class Operator(Auditor):
    def __init__(self, home: Home | None = None, passphrase: Passphrase = lambda path: None) -> None:
        super().__init__(home)
        self.passphrase = passphrase
        self._keyrings: dict[str, Keyring] = {}
        self._audit_log = audit_log.AuditLog(self.home.state)
        for schema in (catalogue.SCHEMA, journal.SCHEMA, audit_log.SCHEMA):
            with suppress(LastgoodError):
                database.roll_back_interrupted_write(self.home.state, schema)

    def init(self, name: str, settings: AgentSettings, kit: Path, passphrase: str | None = None) -> setting_up.SetUp:
        """`settings.owner` is replaced by the new kit's key."""
        result = setting_up.set_up(self.home, name, settings, kit, passphrase)
        self._audit_log.record(name, "init", "done", f"root {result.root}")
        return result

    def backup(self, name: str, *, progress: Progress = silent, dated: datetime | None = None) -> BackupResult:
        """Runs on the agent's host. `dated` replaces the host's clock."""
        with self._access(name) as access, self._logged(name, "backup") as details:
            with access.host.connect(progress) as host:
                result = host.run(run_backup, access.agent, dated)
            details.append(f"snapshot {result.seq}, {result.state}")
            if access.agent.host:
                # This machine remembers the new end of the chain too, from the vault and not from the host's word.
                with suppress(LastgoodError):
                    access.history()
            return result

    def extract(
        self, name: str, snapshot: str, destination: Path, paths: Sequence[str] = (), *, progress: Progress = silent
    ) -> extracting.Extraction:
        extracting.check_destination(destination)
        with self._access(name) as access, self._logged(name, "extract") as details:
            chosen = access.history().pick(snapshot)
            details.append(f"snapshot {chosen.seq} to {destination}")
            return extracting.extract(access.open_snapshot(chosen), destination, paths, progress)

    def plan_restore(self, name: str, snapshot: str | None = None) -> Restore:
        """The unfinished restore, or the plan of a new one. Nothing is changed."""
        with self._access(name) as access:
            return self._machine(access).plan(snapshot)

    def run_restore(
        self,
        restore: Restore,
        steps: Sequence[Step],
        *,
        confirm: str | None = None,
        progress: Progress = silent,
        watch: Watcher = lambda restore: None,
    ) -> Restore:
        """`confirm` must be the agent's name for a step that stops or replaces anything."""
        with self._access(restore.agent) as access:
            return self._machine(access).run(restore, steps, confirm, progress, watch)

    def offer_passphrase(self, locked: Path, passphrase: str) -> None:
        """For a caller that asks only after `PassphraseNeeded`."""
        others = self.passphrase
        self.passphrase = lambda path: passphrase if path == locked else others(path)

    def trust_host(self, destination: str, fingerprint: str) -> str:
        """Add an unknown host, or an unknown jump host on the way to it, to known_hosts. Returns what was done."""
        from lastgood.hosts.ssh_link import trust

        outcome = trust(destination, fingerprint)
        self._audit_log.record("", "trust", "done", outcome)
        return outcome

    def rebuild_catalogue(self) -> list[History]:
        catalogue.Catalogue(self.home.state).discard()
        return [self.history(name) for name in self.agent_names()]

    def _access(self, name: str) -> Access:
        return Access(self.home, self.agent(name), lambda: self._keyring(name))

    def _machine(self, access: Access) -> Machine:
        return Machine(access, journal.Journal(self.home.state), self._audit_log)

    def _keyring(self, name: str) -> Keyring:
        if name not in self._keyrings:
            self._keyrings[name], _ = secret_files.load(self.home.keyring_file(name), Keyring, self.passphrase)
        return self._keyrings[name]

    @contextmanager
    def _logged(self, name: str, action: str) -> Iterator[list[str]]:
        details: list[str] = []
        try:
            yield details
        except LastgoodError as error:
            with suppress(LastgoodError):
                self._audit_log.record(name, action, "failed", "; ".join([*details, error.message]))
            raise
        # The work is done, and its own record lies in the vault or the destination.
        with suppress(LastgoodError):
            self._audit_log.record(name, action, "done", "; ".join(details))
