"""What all of an operator's work shares: access with keys, and the audit log."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lastgood.auditor import Auditor
from lastgood.base.home import Home
from lastgood.errors import LastgoodError, Refused
from lastgood.session import audit_log, home_database, secret_files
from lastgood.session.access import Access
from lastgood.session.secret_files import Keyring, Passphrase


class OperatorBase(Auditor):
    """The base of each group of `Operator`'s methods."""

    def __init__(self, home: Home | None = None, passphrase: Passphrase = lambda path: None) -> None:
        super().__init__(home)
        self.passphrase = passphrase
        self._keyrings: dict[str, tuple[Keyring, str | None]] = {}
        self._audit_log = audit_log.AuditLog(self.home.state)
        home_database.roll_back_interrupted_writes(self.home.state)

    def offer_passphrase(self, locked: Path, passphrase: str) -> None:
        """Supply the passphrase of one locked file, after a call has failed with `PassphraseNeeded`."""
        others = self.passphrase
        self.passphrase = lambda path: passphrase if path == locked else others(path)

    def _access(self, name: str) -> Access:
        return Access(self.home, self.agent(name), lambda: self._unlocked(name)[0])

    def _unlocked(self, name: str) -> tuple[Keyring, str | None]:
        """The keyring, and its passphrase."""
        if self.agent(name).vault_only:
            raise Refused(f"This machine only follows '{name}', and has no key for it.", "Ask its operator.")
        if name not in self._keyrings:
            self._keyrings[name] = secret_files.load(self.home.keyring_file(name), Keyring, self.passphrase)
        return self._keyrings[name]

    @contextmanager
    def _task(self, name: str, action: str, *details: str) -> Iterator[Access]:
        """Work that goes into the audit log, with whatever is added to `access.details`."""
        with self._access(name) as access:
            access.details += filter(None, details)
            try:
                yield access
            except LastgoodError as error:
                self._log(name, action, "failed", "; ".join([*access.details, error.message]))
                raise
            self._log(name, action, "done", "; ".join(access.details))

    def _log(self, name: str, action: str, outcome: str, detail: str) -> None:
        # The work itself is on record in the vault. A full disk here must not make it look failed.
        with suppress(LastgoodError):
            self._audit_log.record(name, action, outcome, detail)
