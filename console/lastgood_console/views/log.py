"""Who did what."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lastgood.base import text
from lastgood.base.findings import Finding
from lastgood_console import wording
from lastgood_console.actions import Action
from lastgood_console.dialogs import Ask, Notice
from lastgood_console.export_dialog import write_new
from lastgood_console.rows import Column
from lastgood_console.shared_state import SharedState
from lastgood_console.tasks import Task
from lastgood_console.views.base import AskedOfHost, Lines

if TYPE_CHECKING:
    from lastgood.review.audit_trail import TrailEntry


class LogView(AskedOfHost["TrailEntry"]):
    TITLE = "Log"
    HELP = "Each signed record in the vault, and this machine's own log. Filter it with /, such as by 'override'."
    EMPTY = "Nothing is on record yet."
    WAITING = "Reading the vault"
    NEEDS_HOST = False

    def __init__(self, shared: SharedState) -> None:
        super().__init__(shared)
        self._findings: dict[str, list[Finding]] = {}

    def columns(self) -> "Sequence[Column[TrailEntry]]":
        return (
            Column("UTC", 16, lambda row: text.stamp(row.time).removesuffix(" UTC")),
            Column("source", 6, lambda row: row.source),
            Column("who", 12, lambda row: row.actor),
            Column("outcome", 7, lambda row: row.outcome),
            Column("what", 0, lambda row: f"{row.action}: {row.detail}".rstrip(": ")),
        )

    def identity(self, row: "TrailEntry") -> str:
        return row.digest

    def ask(self, name: str) -> "list[TrailEntry]":
        trail = self.shared.engine.trail(name)
        self._findings[name] = trail.findings
        return trail.deeds[::-1]

    def summary(self, rows: "Sequence[TrailEntry]") -> str:
        faults = self._findings.get(self.shared.chosen.agent.name if self.shared.chosen else "")
        verdict = f"TAKE CARE: {faults[0]}" if faults else "Every signature and every link holds."
        return f"{text.count(len(rows), 'event')}. {verdict}"

    def details(self, row: "TrailEntry") -> Lines:
        heading = wording.strong(f"{row.actor}: {row.action}, {row.outcome}. {row.detail}")
        return [heading, *row.more, wording.field("Hash", row.digest)]

    def own_actions(self) -> list[Action]:
        nothing = "" if self.rows.shown else "There is nothing to export."
        return [Action("e", "export", "Write the rows shown to a new CSV file", self._export, why_not=nothing)]

    def _export(self) -> None:
        from lastgood.review.audit_trail import as_csv

        rows = self.rows.shown[::-1]

        def write(typed: str) -> None:
            done = Notice("Exported", [f"Wrote {text.count(len(rows), 'event')} to {typed}."])
            self.shared.tasks.start(
                Task("Exporting", lambda _: write_new(Path(typed), as_csv(rows)), lambda _: self.shared.show(done))
            )

        self.shared.ask(Ask("Export", [], "To which new file?", default="lastgood-log.csv"), write)
