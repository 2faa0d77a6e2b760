"""What a check found, in words for a person."""

from collections.abc import Iterable
from enum import StrEnum

import msgspec

from lastgood.errors import ExitStatus


class Level(StrEnum):
    NOTE = "note"
    WARNING = "warning"
    DAMAGE = "damage"


class Finding(msgspec.Struct, frozen=True):
    level: Level
    message: str
    hint: str = ""
    #: The same for the same fault on every run, so that programs and signed records can name it.
    code: str = ""

    def __str__(self) -> str:
        return f"{self.message} {self.hint}".rstrip()


def exit_status(findings: Iterable[Finding]) -> ExitStatus:
    levels = {finding.level for finding in findings}
    if Level.DAMAGE in levels:
        return ExitStatus.FAILED
    return ExitStatus.ATTENTION if Level.WARNING in levels else ExitStatus.GOOD
