"""What the views share: the engine, the chosen agent, and what is known about it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from lastgood.auditor import Auditor
from lastgood.errors import LastgoodError
from lastgood.ledger.receipts import Event
from lastgood.ledger.snapshot import History
from lastgood.ledger.standing import Signed
from lastgood.operator import Operator
from lastgood.progress import Progress
from lastgood.proof.checking import Checked
from lastgood.proof.overview import Overview
from lastgood.recovery.model import Options, Restore
from lastgood.settings import Agent
from lastgood.world.beliefs import Audit
from lastgood_console.actions import Action
from lastgood_console.dialogs import Ask, Notice
from lastgood_console.tasks import Task, Tasks


@dataclass
class Dossier:
    """One agent, as last read. Each failure stands beside the data that it kept from being refreshed."""

    agent: Agent
    history: History | None = None
    history_failure: LastgoodError | None = None
    checked: Checked | None = None
    receipts: list[Signed[Event]] | None = None
    restore: Restore | None = None
    audit: Audit | None = None

    @property
    def is_restoring(self) -> bool:
        return self.restore is not None and self.restore.is_open


class Stage(Protocol):
    def redraw(self) -> None: ...

    def open_view(self, view_id: str) -> None: ...

    def report(self, title: str, error: LastgoodError) -> None: ...

    def show(self, notice: Notice) -> None: ...

    def ask(self, question: Ask, answered: Callable[[str], object]) -> None: ...


class Desk:
    def __init__(self, engine: Auditor, tasks: Tasks, stage: Stage, story: str) -> None:
        self.engine = engine
        self.tasks = tasks
        self.redraw = stage.redraw
        self.open_view = stage.open_view
        self.report = stage.report
        self.show = stage.show
        self.ask = stage.ask
        self.story = story
        #: None until the settings have been read.
        self.dossiers: list[Dossier] | None = None
        self.chosen: Dossier | None = None

    @property
    def is_read_only(self) -> bool:
        return not isinstance(self.engine, Operator)

    def start(self) -> None:
        """The first screen comes from this machine's own files, so no host or vault can delay it."""

        def from_cache(agent: Agent) -> Dossier:
            return Dossier(agent, self.engine.catalogued_history(agent.name), restore=self._journalled(agent))

        def show(dossiers: list[Dossier]) -> None:
            self.dossiers = dossiers
            urgent = [dossier for dossier in dossiers if dossier.is_restoring]
            if urgent or len(dossiers) == 1:
                self.choose((urgent or dossiers)[0])
            else:
                self.open_view("agents")
            for dossier in dossiers:
                self.read_history(dossier)

        self.tasks.start(Task("Reading the settings", lambda _: [*map(from_cache, self.engine.agents())], show))

    def choose(self, dossier: Dossier) -> None:
        self.chosen = dossier
        self.open_view("restore" if dossier.is_restoring else "history")
        self.look_for_restore(dossier)

    def reload(self) -> None:
        if self.chosen is None:
            self.start()
        else:
            self.read_history(self.chosen)
            self.look_for_restore(self.chosen)

    def read_history(self, dossier: Dossier) -> None:
        def read(_: object) -> Overview:
            overview = self.engine.overview(name)
            if overview.failure:
                dossier.checked = overview.checked
                raise overview.failure
            return overview

        def done(overview: Overview) -> None:
            dossier.history, dossier.history_failure = overview.history, None
            dossier.checked, dossier.receipts = overview.checked, overview.receipts
            self.redraw()

        def failed(error: LastgoodError) -> None:
            dossier.history_failure = error
            self.redraw()

        name = dossier.agent.name
        self.tasks.start(Task(f"Reading the vault of {name}", read, done, failed))

    def plan(self, operator: Operator, dossier: Dossier, snapshot: str | None, options: Options) -> None:
        def show(restore: Restore) -> None:
            dossier.restore = restore
            self.open_view("restore")

        self.tasks.start(Task("Planning", lambda _: operator.plan_restore(dossier.agent.name, snapshot, options), show))

    def look_for_restore(self, dossier: Dossier) -> None:
        """Another operator may have begun one."""

        def found(restore: Restore | None) -> None:
            if (
                restore
                and not self.tasks.writing
                and (dossier.restore is None or dossier.restore.holder != restore.holder)
            ):
                dossier.restore = restore
                if self.chosen is dossier:
                    self.open_view("restore")

        name = dossier.agent.name
        self.tasks.start(Task("Asking the host", lambda _: self.engine.restore_under_way(name), found, lambda _: None))

    def change(self, label: str, dossier: Dossier, work: Callable[[Progress], object]) -> None:
        """Work whose result shows in the vault."""
        self.tasks.start(Task(label, work, lambda _: self.read_history(dossier), writes=True))

    def writing(self, key: str, label: str, help: str, run: Callable[[Operator], object], why_not: str = "") -> Action:
        """The only way for a view to get at an `Operator`."""
        operator = self.engine
        if not isinstance(operator, Operator):
            return Action(key, label, help, lambda: None, dangerous=True, why_not="This console is read-only.")
        if task := self.tasks.writing:
            why_not = f"{task.label} is still under way."
        return Action(key, label, help, lambda: run(operator), dangerous=True, why_not=why_not)

    def _journalled(self, agent: Agent) -> Restore | None:
        try:
            return self.engine.latest_restore(agent.name)
        except LastgoodError:
            # The history must still show. Planning a restore reports this, with what to do.
            return None
