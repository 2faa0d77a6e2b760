"""Every agent that this machine knows."""

from collections.abc import Sequence

from lastgood import text
from lastgood.findings import Level
from lastgood_console import wording
from lastgood_console.actions import Action
from lastgood_console.desk import Dossier
from lastgood_console.rows import Column
from lastgood_console.views.base import Lines, ListView, failure_lines

_WORST_FIRST = ("unfinished", "error", "damaged", "suspect", "empty", "not read", "unproven", "proven")


def _state(dossier: Dossier) -> str:
    history = dossier.history
    if dossier.is_restoring:
        return "unfinished"
    if dossier.history_failure:
        return "error"
    if history is None:
        return "not read"
    if any(finding.level is Level.DAMAGE for finding in history.findings):
        return "damaged"
    return history.snapshots[-1].state if history.snapshots else "empty"


def _last_good(dossier: Dossier) -> str:
    good = dossier.history.last_good if dossier.history else None
    return f"{good.seq}, {text.age(good.time)}" if good and good.time else "none"


def _urgency(dossier: Dossier) -> int:
    state = _state(dossier)
    return _WORST_FIRST.index(state) if state in _WORST_FIRST else 0


class AgentsView(ListView[Dossier]):
    TITLE = "Agents"
    HELP = "The agents in your settings, worst first."

    def columns(self) -> Sequence[Column[Dossier]]:
        return (
            Column("agent", 18, lambda dossier: dossier.agent.name),
            Column("state", 10, _state),
            Column("last good", 22, _last_good),
            Column("host", 0, lambda dossier: dossier.agent.place),
        )

    def identity(self, row: Dossier) -> str:
        return row.agent.name

    def contents(self) -> tuple[Lines, Sequence[Dossier]]:
        dossiers = self.desk.dossiers
        if dossiers is None:
            return ["Reading the settings."], ()
        if not dossiers:
            return [
                wording.strong("No agent is set up yet. Quit with q, then run:"),
                "  lastgood init NAME --root DIR --vault DIR --kit FILE",
                "Or practise first, on a staged incident: lastgood demo",
            ], ()
        return [f"{text.count(len(dossiers), 'agent')}, worst first."], sorted(dossiers, key=_urgency)

    def details(self, row: Dossier) -> Lines:
        return [
            *failure_lines(row.history_failure),
            *([row.restore.status_line()] if row.restore and row.is_restoring else []),
            *([row.history.advice()] if row.history else []),
            wording.field("Root", row.agent.root),
            *(wording.field("Vault", address) for address in row.agent.vaults),
        ]

    def actions(self) -> list[Action]:
        dossier = self.rows.current
        opening = Action(
            "enter",
            "open",
            "Open this agent",
            lambda: self.desk.choose(dossier) if dossier else None,
            why_not="" if dossier else "There is no agent to open.",
        )
        return [opening, *(action for action in super().actions() if action.key != opening.key)]
