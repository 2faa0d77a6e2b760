"""What the morning check finds."""

from collections.abc import Sequence

from lastgood.base.findings import Finding, Level
from lastgood_console import wording
from lastgood_console.rows import Column
from lastgood_console.views.base import CHOOSE_AN_AGENT, Lines, ListView


class CheckView(ListView[Finding]):
    TITLE = "Check"
    PARENT = "history"
    HELP = "What 'lastgood check' finds in the vault, worst first, and what to do about each."

    def columns(self) -> Sequence[Column[Finding]]:
        return (
            Column("level", 8, lambda row: "critical" if row.level is Level.DAMAGE else row.level),
            Column("finding", 0, lambda row: row.message),
        )

    def identity(self, row: Finding) -> str:
        return str(row)

    def contents(self) -> tuple[Lines, Sequence[Finding]]:
        reading = self.shared.chosen
        if reading is None:
            return [CHOOSE_AN_AGENT], ()
        if reading.checked is None:
            return ["Reading the vault."], ()
        checked = reading.checked
        advice = f" {checked.status_line()}" if checked.status == "ok" else " The cursor shows what to do."
        return [
            wording.joined(wording.strong("The check is "), wording.state(checked.status), f".{advice}")
        ], checked.findings

    def details(self, row: Finding) -> Lines:
        return [wording.strong(row.message), row.hint]
