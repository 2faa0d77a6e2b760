"""What an operator can do to a restore besides running its steps."""

from collections.abc import Callable

import msgspec

from lastgood.base import text
from lastgood.base.progress import Progress
from lastgood.errors import BadSettings
from lastgood.live.restore_scope import RestoreScope
from lastgood.live.restore_terms import Layer, RestoreKind, RestoreStatus
from lastgood.operator import Operator
from lastgood.restore.model import Location, Options, Restore
from lastgood_console import wording
from lastgood_console.actions import Action
from lastgood_console.dialogs import Ask, Notice, confirm_name
from lastgood_console.shared_state import AgentReading, SharedState
from lastgood_console.tasks import Task

_WHY = "Say why, for the record."


class Choices:
    def __init__(self, shared: SharedState, reading: AgentReading, restore: Restore) -> None:
        self._shared = shared
        self._reading = reading
        self._restore = restore

    def actions(self) -> list[Action]:
        restore, writing = self._restore, self._shared.writing
        begun = "" if restore.status is RestoreStatus.PLANNED else "The restore has begun. Abort it first."
        foreign = restore.is_open and not self._shared.engine.is_mine(restore)
        left = restore.status in (RestoreStatus.ABORTED, RestoreStatus.ABANDONED, RestoreStatus.UNDONE)
        can_abort = restore.status is RestoreStatus.UNFINISHED and not restore.is_promoted
        can_undo = (restore.is_promoted or restore.is_half_promoted) and restore.status is not RestoreStatus.UNDONE
        can_keep = bool(restore.losses and restore.losses.intact) and (can_abort or not begun)

        def when(
            possible: object, key: str, label: str, help: str, run: Callable[[Operator], None], why_not: str
        ) -> Action:
            return writing(key, label if possible else "", help, run, "" if possible else why_not)

        return [
            when(foreign, "T", "take over", "Take this restore from another operator", self._take_over, "It is yours."),
            when(
                restore.blocked,
                "o",
                "override",
                "Go past the check that blocks it",
                self._override,
                "Nothing blocks it.",
            ),
            when(
                can_keep, "K", "keep newer", "Keep newer files that are intact", self._keep, "No file can be kept now."
            ),
            when(
                not begun and restore.kind is RestoreKind.TARGETED,
                "B",
                "roll back all",
                "Return everything to the last good snapshot instead",
                lambda operator: self._shared.plan(operator, self._reading, None, Options(rollback=True)),
                begun or "It is no targeted restore.",
            ),
            when(not begun, "p", "only a part", "Restore only some layers or paths", self._part, begun),
            writing("m", "", "Restore onto another host or folder", self._move, begun),
            writing("M", "", "Migrate the staged state, under the upgrade guard", self._migrate, begun),
            writing("D", "", "Go on even if the snapshot fails validation", self._despite_damage, begun),
            writing(
                "w",
                "",
                "Have the canary wait for a message from you",
                self._await,
                restore.why_not(restore.next_step or restore.steps[0].step),
            ),
            when(
                can_abort,
                "X",
                "abort",
                "Abort: the live state stays as it is",
                self._abort,
                "It is too early or too late.",
            ),
            when(can_undo, "U", "undo", "Undo: put the old state back", self._undo, "Nothing has been replaced."),
            when(
                left,
                "O",
                "start it again",
                "Start the agent on its old state, and open everything",
                self._reopen,
                "Not now.",
            ),
        ]

    def _change(self, label: str, work: Callable[[Progress], Restore]) -> None:
        def show(restore: Restore) -> None:
            self._reading.restore = restore
            self._shared.redraw()
            if restore.ending and not restore.is_open:
                self._shared.show(Notice(label, [*map(wording.finding, restore.ending.evidence)]))

        self._shared.tasks.start(Task(label, work, show, writes=True))

    def _replan(self, operator: Operator, question: Ask, changes: Callable[[str], dict[str, object]]) -> None:
        def plan(typed: str) -> None:
            try:
                options = msgspec.structs.replace(self._restore.options, **changes(typed))
            except BadSettings as error:
                self._shared.report("That does not fit", error)
                return
            self._shared.plan(operator, self._reading, None if options.entry else self._restore.selector, options)

        self._shared.ask(question, plan)

    def _part(self, operator: Operator) -> None:
        def part(typed: str) -> dict[str, object]:
            words = [word.strip() for word in typed.split(",") if word.strip()]
            layers = tuple(Layer(word) for word in words if word in list(Layer))
            return {"part": RestoreScope(layers, tuple(word for word in words if word not in layers))}

        body = [f"Layers: {', '.join(Layer)}. Anything else is a path from the root."]
        self._replan(operator, Ask("Only a part", body, "Name them, with commas between."), part)

    def _move(self, operator: Operator) -> None:
        def place(typed: str) -> dict[str, object]:
            host, _, root = typed.partition(" ") if not typed.startswith("/") else ("", "", typed)
            return {"destination": Location(host or self._reading.agent.host, root.strip() or self._reading.agent.root)}

        self._replan(
            operator, Ask("Move the agent", ["For example: newbox /srv/ada"], "Give a host, a /folder, or both."), place
        )

    def _migrate(self, operator: Operator) -> None:
        self._replan(operator, migration_question("Migrate"), migration_options)

    def _keep(self, operator: Operator) -> None:
        intact = [text.printable(path) for path in (self._restore.losses.intact if self._restore.losses else ())]
        question = Ask("Keep newer files", intact[:200], "Give patterns, with commas between, or * for all.")
        self._replan(operator, question, lambda typed: {"keep": tuple(word.strip() for word in typed.split(","))})

    def _await(self, operator: Operator) -> None:
        question = Ask("Wait for a message", [], "For how long? For example: 5m")
        self._replan(operator, question, lambda typed: {"await_message": text.parse_duration(typed).total_seconds()})

    def _with_reason(self, title: str, body: str, work: Callable[[str], Restore]) -> None:
        self._shared.ask(Ask(title, [body], _WHY), lambda reason: self._change(title, lambda _: work(reason)))

    def _override(self, operator: Operator) -> None:
        body = f"The check '{self._restore.blocked}' stands in the way."
        self._with_reason("Override", body, lambda reason: operator.override(self._restore, reason))

    def _despite_damage(self, operator: Operator) -> None:
        body = "The snapshot is put in place even if a database in it is corrupt."
        self._with_reason("Despite damage", body, lambda reason: operator.override(self._restore, reason, "validation"))

    def _take_over(self, operator: Operator) -> None:
        body = f"{self._restore.actor} holds this restore."
        self._with_reason("Take over", body, lambda reason: operator.take_over(self._restore, reason))

    def _abort(self, operator: Operator) -> None:
        self._change("Abort", lambda tell: operator.abort(self._restore.agent, progress=tell))

    def _undo(self, operator: Operator) -> None:
        name = self._restore.agent
        body = ["The agent is stopped. Its old state comes back, and the restored one goes to quarantine."]
        self._shared.ask(
            confirm_name(f"Undo the restore of {name}?", body, name),
            lambda typed: self._change("Undo", lambda tell: operator.undo(name, confirm=typed, progress=tell)),
        )

    def _reopen(self, operator: Operator) -> None:
        name, was_undone = self._restore.agent, self._restore.status is RestoreStatus.UNDONE

        def work(typed: str, tell: Progress) -> Restore:
            if was_undone:
                return operator.undo(name, confirm=typed, reopen=True, progress=tell)
            return operator.abort(name, reopen=True, progress=tell)

        question = confirm_name(f"Start {name}?", ["It runs on its old state, with everything open."], name)
        self._shared.ask(question, lambda typed: self._change("Starting", lambda tell: work(typed, tell)))


def migration_question(title: str) -> Ask:
    body = ["The command runs in a copy of the state.", "To allow losses, add:  # allow: NAME, NAME"]
    return Ask(title, body, "Type the command.")


def migration_options(typed: str) -> dict[str, object]:
    command, _, allowed = typed.partition("# allow:")
    return {
        "migrate": command.strip(),
        "allow_loss": tuple(name.strip() for name in allowed.split(",") if name.strip()),
    }


def start_upgrade(shared: SharedState, operator: Operator, reading: AgentReading) -> None:
    def show(planned: Restore) -> None:
        reading.restore = planned
        shared.open_view("restore")
        shared.read_history(reading)

    def try_it(typed: str) -> None:
        options = msgspec.convert(migration_options(typed), Options)
        name, command = reading.agent.name, options.migrate or ""
        shared.tasks.start(
            Task(
                "The trial",
                lambda tell: operator.try_upgrade(name, command, options.allow_loss, progress=tell)[0],
                show,
                writes=True,
            )
        )

    shared.ask(migration_question("Upgrade"), try_it)
