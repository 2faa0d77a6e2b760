"""What the views share: the engine, the chosen agent, and what is known about it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from lastgood.auditor import Auditor
from lastgood.base import text
from lastgood.base.findings import Remedy
from lastgood.base.progress import Progress
from lastgood.check.checks import Checked
from lastgood.config.settings import Agent
from lastgood.errors import LastgoodError
from lastgood.format.receipts import Event
from lastgood.ledger.history import History
from lastgood.ledger.receipt_index import Signed
from lastgood.operator import Operator
from lastgood.restore.model import Options, Restore
from lastgood.session.agent_summary import AgentSummary
from lastgood.world.beliefs import BeliefCheck
from lastgood_console.actions import Action
from lastgood_console.dialogs import Ask, Dialog, Notice
from lastgood_console.pages import Page
from lastgood_console.tasks import Task, Tasks

if TYPE_CHECKING:
    from lastgood.browse.live_files import LiveSigns
    from lastgood.check.overview import Overview
    from lastgood.review.weekly_review import Review


@dataclass
class AgentReading:
    """One agent, as last read. Each failure stands beside the data that it kept from being refreshed."""

    agent: Agent
    brief: AgentSummary | None = None
    pulse: "LiveSigns | None" = None
    host_failure: LastgoodError | None = None
    #: Only the chosen agent keeps its history and its receipts.
    history: History | None = None
    history_failure: LastgoodError | None = None
    checked: Checked | None = None
    receipts: list[Signed[Event]] | None = None
    restore: Restore | None = None
    audit: BeliefCheck | None = None
    review: "Review | None" = None

    @property
    def is_restoring(self) -> bool:
        return self.restore is not None and self.restore.is_open


class Navigator(Protocol):
    """What views may ask of the console around them."""

    def perform(self, action: Action) -> None: ...

    def remedy_action(self, remedy: Remedy) -> Action | None: ...

    def redraw(self) -> None: ...

    def open_view(self, view_id: str) -> None: ...

    def browse(self, page: Page[Any]) -> None: ...

    def report(self, title: str, error: LastgoodError) -> None: ...

    def show(self, dialog: Dialog[None]) -> None: ...

    def ask(self, question: Ask, answered: Callable[[str], object]) -> None: ...


class SharedState:
    def __init__(self, engine: Auditor, tasks: Tasks, navigator: Navigator, story: str) -> None:
        self.engine = engine
        self.tasks = tasks
        self.redraw = navigator.redraw
        self.open_view = navigator.open_view
        self.browse = navigator.browse
        self.report = navigator.report
        self.show = navigator.show
        self.ask = navigator.ask
        self.perform = navigator.perform
        self.remedy_action = navigator.remedy_action
        self.story = story
        #: None until the settings have been read.
        self.readings: list[AgentReading] | None = None
        self.chosen: AgentReading | None = None
        #: The agent under the cursor of the list of agents, while that list is in front.
        self.pointed_at: AgentReading | None = None
        #: Something has come in that the screen does not show yet.
        self.is_stale = False

    @property
    def is_read_only(self) -> bool:
        return not isinstance(self.engine, Operator)

    @property
    def current(self) -> AgentReading | None:
        """The agent that a command is meant for."""
        return self.pointed_at or self.chosen

    def reading_of(self, name: str) -> AgentReading | None:
        return next((reading for reading in self.readings or () if reading.agent.name == name), None)

    def offers(self, action: Action) -> bool:
        return not (action.dangerous and self.is_read_only)

    def run_remedy(self, remedy: Remedy) -> None:
        """Do what the engine advises. Where the console cannot, it shows the command."""
        if action := self.remedy_action(remedy):
            self.perform(action)
        else:
            who = "An operator can do this" if self.is_read_only else "Do this in a shell"
            self.show(Notice("What to do", [f"{who}:", "", remedy.command]))

    def start(self) -> None:
        """The first screen comes from this machine's own files, so no host or vault can delay it."""

        def from_cache(_: object) -> list[AgentReading]:
            briefs, restores = self.engine.briefs(), {}
            # The history must still show. Planning a restore reports a damaged journal, with what to do.
            with suppress(LastgoodError):
                restores = self.engine.latest_restores()
            return [
                AgentReading(one, briefs.get(one.name), restore=restores.get(one.name)) for one in self.engine.agents()
            ]

        def show(readings: list[AgentReading]) -> None:
            self.readings, self.chosen = readings, None
            self.open_view("agents")
            for urgent in [reading for reading in readings if reading.is_restoring][:1]:
                self.choose(urgent)
                self.open_view("restore")
            self.tasks.once_drawn(poll)

        def poll() -> None:
            for reading in self.readings or ():
                self.read_history(reading, in_turn=True)

        self.tasks.start(Task("Reading the settings", from_cache, show))

    def choose(self, reading: AgentReading) -> None:
        def cached(history: History | None) -> None:
            if self.chosen is reading and reading.history is None:
                reading.history, self.is_stale = history, True

        if self.chosen is reading:
            return
        if self.chosen:
            self.chosen.history = self.chosen.receipts = None
        self.chosen = reading
        self.tasks.start(
            Task("Reading the catalogue", lambda _: self.engine.catalogued_history(reading.agent.name), cached)
        )
        self.read_history(reading)
        self.look_for_restore(reading)

    def reload(self, *, everything: bool) -> None:
        if self.chosen and not everything:
            self.read_history(self.chosen)
            self.look_for_restore(self.chosen)
        elif not (self.tasks.writing or any(task.in_turn for task in self.tasks.running[10:])):
            self.start()

    def read_history(self, reading: AgentReading, *, in_turn: bool = False) -> None:
        def read(_: object) -> "Overview":
            overview = self.engine.overview(name)
            if overview.failure:
                reading.checked = overview.checked
                raise overview.failure
            return overview

        def done(overview: "Overview") -> None:
            reading.checked, reading.history_failure, self.is_stale = overview.checked, None, True
            reading.brief = AgentSummary.of(overview.history) if overview.history else None
            if reading is self.chosen:
                reading.history, reading.receipts = overview.history, overview.receipts
            self._take_pulse(reading)

        def failed(error: LastgoodError) -> None:
            reading.history_failure, self.is_stale = error, True
            self._take_pulse(reading)

        name = reading.agent.name
        self.tasks.start(Task(f"Reading the vault of {name}", read, done, failed, in_turn=in_turn))

    def _take_pulse(self, reading: AgentReading) -> None:
        def done(pulse: "LiveSigns") -> None:
            reading.pulse, reading.host_failure, self.is_stale = pulse, None, True

        def failed(error: LastgoodError) -> None:
            reading.pulse, reading.host_failure, self.is_stale = None, error, True

        agent, good = reading.agent, reading.brief.last_good if reading.brief else None
        since = good.time if good and good.time else text.now().replace(year=1970, day=1)
        if not agent.vault_only:
            self.tasks.start(Task("", lambda _: self.engine.pulse(agent.name, since), done, failed, in_turn=True))

    def plan(self, operator: Operator, reading: AgentReading, snapshot: str | None, options: Options) -> None:
        def show(restore: Restore) -> None:
            reading.restore = restore
            self.choose(reading)
            self.open_view("restore")

        self.tasks.start(
            Task(
                "Planning",
                lambda tell: operator.plan_restore(reading.agent.name, snapshot, options, progress=tell),
                show,
            )
        )

    def look_for_restore(self, reading: AgentReading) -> None:
        """Another operator may have begun one."""

        def found(restore: Restore | None) -> None:
            if (
                restore
                and not self.tasks.writing
                and (reading.restore is None or reading.restore.holder != restore.holder)
            ):
                reading.restore = restore
                if self.chosen is reading:
                    self.open_view("restore")

        name = reading.agent.name
        self.tasks.start(Task("Asking the host", lambda _: self.engine.restore_under_way(name), found, lambda _: None))

    def change(self, label: str, reading: AgentReading, work: Callable[[Progress], object]) -> None:
        """Work whose result shows in the vault."""
        self.tasks.start(Task(label, work, lambda _: self.read_history(reading), writes=True))

    def writing(self, key: str, label: str, help: str, run: Callable[[Operator], object], why_not: str = "") -> Action:
        """The only way for a view to get at an `Operator`. In audit mode the console drops the action."""
        operator = self.engine
        if not isinstance(operator, Operator):
            return Action(key, label, help, lambda: None, dangerous=True, why_not="This console is read-only.")
        if task := self.tasks.writing:
            why_not = f"{task.label} is still under way."
        return Action(key, label, help, lambda: run(operator), dangerous=True, why_not=why_not)
