"""All that one reading of an agent's vaults has to tell."""

from contextlib import suppress
from dataclasses import dataclass, field

from lastgood.admin.keys.key_changes import earlier_hosts
from lastgood.admin.keys.kits import kit_findings
from lastgood.admin.schedule.reinstallation import after_recovery
from lastgood.base import text
from lastgood.base.findings import Finding, Level
from lastgood.check.checks import Checked, Checker, out_of_reach
from lastgood.errors import BadSettings, LastgoodError
from lastgood.format.receipts import Event
from lastgood.ledger.history import History
from lastgood.ledger.receipt_index import Signed
from lastgood.restore.journal import JournalReader
from lastgood.session import agents, settings_file
from lastgood.session.access import ReadOnlyAccess


@dataclass(frozen=True)
class Overview:
    checked: Checked
    history: History | None = None
    #: Oldest first.
    receipts: list[Signed[Event]] = field(default_factory=list)
    failure: LastgoodError | None = None

    @classmethod
    def of_failure(cls, agent: str, error: LastgoodError) -> "Overview":
        return cls(out_of_reach(agent, error), failure=error)


def overview(access: ReadOnlyAccess) -> Overview:
    history, file, name = access.history(), access.home.settings_file, access.agent.name
    # Only an operator has the settings that the kit should hold.
    is_operated = name in settings_file.names(file) and not access.agent.vault_only
    settings = settings_file.load_agent(file, name) if is_operated else None
    findings = [
        *_local_findings(access),
        *_lost_settings(access),
        *after_recovery(access),
        *earlier_hosts(access.ledger),
        *kit_findings(access, settings),
    ]
    return Overview(Checker(access.assessment, history).run(*findings), history, access.ledger.receipt_index.events)


def _lost_settings(access: ReadOnlyAccess) -> list[Finding]:
    """Backups go on by the host's enrolment, so nothing else would show this before a restore is refused."""
    if access.home.keyring_file(access.agent.name).exists():
        try:
            agents.require_settings(access.home, access.agent.name)
        except BadSettings as error:
            return [Finding(Level.WARNING, error.message, error.hint, "settings")]
    return []


def _local_findings(access: ReadOnlyAccess) -> list[Finding]:
    name = access.agent.name
    with suppress(LastgoodError):
        restore = JournalReader(access.home.state).latest(name)
        if restore and restore.is_open:
            message = f"A restore that began {text.age(restore.started)} is unfinished."
            return [Finding(Level.WARNING, message, f"Continue it with 'lastgood restore {name}'.", "restoring")]
    return []
