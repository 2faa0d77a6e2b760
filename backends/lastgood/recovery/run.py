"""What a step works with."""

from collections.abc import Callable
from dataclasses import dataclass

from lastgood.access import Access
from lastgood.errors import LastgoodError
from lastgood.findings import Finding, Level
from lastgood.hosts.connection import Connection
from lastgood.progress import Progress, Tick
from lastgood.recovery.commands import Outcome, run_command
from lastgood.recovery.model import Restore, StepRecord
from lastgood.settings import Agent


class SnapshotRejected(LastgoodError):
    """No rerun can help. The restore must start over with another snapshot."""


@dataclass
class Run:
    agent: Agent
    restore: Restore
    record: StepRecord
    host: Connection
    access: Access
    progress: Progress
    #: Writes the restore to the journal, and shows it.
    save: Callable[[], None]

    def say(self, message: str, level: Level = Level.NOTE, hint: str = "") -> None:
        self.record.evidence.append(Finding(level, message, hint))
        self.save()

    def warn(self, message: str, hint: str = "") -> None:
        self.say(message, Level.WARNING, hint)

    def quietly(self, line: str, channel: str = "") -> Outcome:
        return self.host.run(run_command, self.agent, line, channel)

    def command(self, line: str, channel: str = "", *, in_staging: bool = False) -> Outcome:
        self.progress(Tick(shown(line, channel)))
        outcome = self.host.run(run_command, self.agent, line, channel, self.restore.id if in_staging else "")
        self.say(f"{shown(line, channel)}  -> {outcome}")
        return outcome


def shown(line: str, channel: str = "") -> str:
    return f"$ {line}" + (f"  (channel {channel})" if channel else "")
