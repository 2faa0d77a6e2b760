"""The controlled restore: each step with its plan and its evidence."""

from collections.abc import Sequence

from textual.content import Content

from lastgood.base import text
from lastgood.base.progress import Progress
from lastgood.errors import LastgoodError
from lastgood.live.restore_terms import RestoreStatus, Step, StepStatus
from lastgood.operator import Operator
from lastgood.restore.model import Restore, StepRecord
from lastgood_console import wording
from lastgood_console.actions import Action
from lastgood_console.dialogs import confirm_name
from lastgood_console.rows import Column
from lastgood_console.shared_state import AgentReading
from lastgood_console.tasks import Task
from lastgood_console.views.base import CHOOSE_AN_AGENT, Lines, ListView
from lastgood_console.views.restore_choices import Choices

#: Where 'c' pauses, so that a person reads the evidence before anything more is at stake.
_PAUSES = (Step.CANARY, Step.REOPEN)
_QUESTIONS = {
    (Step.STOP,): "Stop {}?",
    (Step.STOP, Step.PROMOTE): "Stop {}, and restore it?",
    (Step.PROMOTE,): "Replace the state of {}?",
}


class RestoreView(ListView[StepRecord]):
    TITLE = "Restore"
    HELP = "A preparation and eight steps. Each is journalled first, so you can quit at any time and continue later."

    def columns(self) -> Sequence[Column[StepRecord]]:
        return (
            Column("step", 11, lambda row: f"{row.step.position + 1 or ' '} {row.step}"),
            Column("", 0, self._status),
        )

    def identity(self, row: StepRecord) -> str:
        return row.step

    def value_to_copy(self, row: StepRecord) -> str:
        return " | ".join(map(str, row.evidence or row.plan))

    def enter(self) -> None:
        super().enter()
        if restore := self._restore:
            self.rows.show(_records(restore), self.first_choice())

    def first_choice(self) -> StepRecord | None:
        restore = self._restore
        started = [row for row in _records(restore) if row.status is not StepStatus.PENDING] if restore else []
        return started[-1] if started else restore.preparation if restore else None

    def contents(self) -> tuple[Lines, Sequence[StepRecord]]:
        restore = self._restore
        if self.shared.chosen is None:
            return [CHOOSE_AN_AGENT], ()
        if restore is None:
            how = "" if self.shared.is_read_only else " To start one, press 2, choose a snapshot, and press r."
            return [f"This agent has not been restored from this machine.{how}"], ()
        target, part = restore.snapshot, f", only {restore.part}" * bool(restore.part)
        which = wording.strong(f"{restore.source.capitalize()} of {text.stamp(target.time)}{part}: ")
        heading = wording.joined(which, wording.state(restore.status), ". ", self._guidance(restore))
        lines = [heading, _gates(restore)]
        history, report = self.shared.chosen.history, self.shared.engine.home.incident_report(restore.agent, restore.id)
        if restore.status is RestoreStatus.PLANNED and history:
            lines.insert(1, wording.plain(history.advice()))
        if restore.status is RestoreStatus.FINISHED and report.exists():
            lines.append(wording.field("Timeline", str(report)))
        return lines, _records(restore)

    def details(self, row: StepRecord) -> Lines:
        plan: Lines = [wording.strong(f"Plan for {row.step}"), *(f"• {words}" for words in row.plan)]
        if (restore := self._restore) and row.step in (Step.PREPARE, Step.PROMOTE) and row.status is StepStatus.PENDING:
            plan = [*restore.overview(), "", *plan]
        took = f", {row.seconds:.1f} s" if row.seconds is not None else ""
        evidence = [wording.joined("• ", wording.finding(finding)) for finding in row.evidence]
        return [*plan, "", wording.strong(f"Evidence{took}"), *evidence] if evidence else plan

    def own_actions(self) -> list[Action]:
        reading, restore, row = self.shared.chosen, self._restore, self.rows.current
        if reading is None or restore is None:
            return []
        following = _next_step(restore) or Step.REOPEN
        pause = next(step for step in _PAUSES if step.position >= following.position)
        chosen = row.step if row else following

        def offer(key: str, label: str, help: str, steps: list[Step], why_not: str) -> Action:
            return self.shared.writing(key, label, help, lambda op: self._ask(op, reading, restore, steps), why_not)

        over = restore.why_not(following)
        not_run = "That step has not run yet." if row and row.status is StepStatus.PENDING else ""
        return [
            offer("n", f"run {following}" * (not over), "Run the next step", [following], over),
            offer(
                "c",
                f"run up to {pause}" * (not over and pause is not following),
                "Run the steps up to the next point where you should look",
                restore.steps_until(pause),
                over,
            ),
            offer("a", "", "Run this step again", [chosen], restore.why_not(chosen) or not_run),
            *Choices(self.shared, reading, restore).actions(),
        ]

    @property
    def _restore(self) -> Restore | None:
        return self.shared.chosen.restore if self.shared.chosen else None

    def _status(self, row: StepRecord) -> str:
        if row.status is StepStatus.RUNNING and not self.shared.tasks.writing:
            return "interrupted"
        is_next = row.status is StepStatus.PENDING and self._restore and _next_step(self._restore) is row.step
        return "next" if is_next else "" if row.status is StepStatus.PENDING else row.status

    def _guidance(self, restore: Restore) -> str:
        if restore.is_open and not self.shared.engine.is_mine(restore):
            return f"{restore.actor} holds it."
        if restore.status in (RestoreStatus.ABORTED, RestoreStatus.UNDONE, RestoreStatus.UNDOING):
            return "Press U to finish." if restore.is_open else "The agent has its old state."
        if restore.next_step is Step.REOPEN and restore.held:
            return f"Press 6 for the held work ({restore.held}), then n here to reopen."
        if restore.status is RestoreStatus.PLANNED:
            return "Nothing has changed yet." + " Press c to begin." * (not self.shared.is_read_only)
        if restore.status is RestoreStatus.ABANDONED:
            return "Press 2 and choose another."
        if restore.status is RestoreStatus.FINISHED:
            return "Press 4 for what was replaced." if restore.quarantine_path else ""
        go_on = " Press c to go on." * (not (self.shared.is_read_only or self.shared.tasks.writing or restore.blocked))
        return ("It is in place." if restore.is_promoted else "The live state is untouched.") + go_on

    def _ask(self, operator: Operator, reading: AgentReading, restore: Restore, steps: list[Step]) -> None:
        weighty = next((step for step in steps if step.needs_confirmation), None)
        if weighty is None:
            self._run(operator, reading, restore, steps, None)
            return
        more = f"More is lost than the plan showed: {text.some(restore.further_losses, 20)}."
        plan = [*([more] if restore.further_losses else []), *restore.overview()]
        plan += [f"• {words}" for words in restore.record(weighty).plan]
        self.app.push_screen(
            confirm_name(
                _QUESTIONS[tuple(step for step in steps if step.needs_confirmation)].format(restore.agent),
                plan,
                restore.agent,
            ),
            lambda typed: self._run(operator, reading, restore, steps, typed) if typed else None,
        )

    def _run(
        self, operator: Operator, reading: AgentReading, restore: Restore, steps: list[Step], typed: str | None
    ) -> None:
        def show(latest: Restore) -> None:
            reading.restore = latest
            self.shared.redraw()
            if self.shared.chosen is reading:
                self.rows.show(_records(latest), self.first_choice())
                self.call_after_refresh(self.follow_details)

        def done(latest: Restore) -> None:
            show(latest)
            self.shared.read_history(reading)
            if latest.further_losses:
                self._ask(operator, reading, latest, latest.steps_until(steps[-1]))

        def failed(error: LastgoodError) -> None:
            show(reading.restore or restore)
            self.shared.read_history(reading)
            self.shared.report("The restore has paused", error)

        def work(progress: Progress) -> Restore:
            return operator.run_restore(
                restore,
                steps,
                confirm=typed,
                progress=progress,
                pause_if_more_is_lost=True,
                watch=lambda latest: self.shared.tasks.later(lambda: show(latest)),
            )

        self.shared.tasks.start(Task("The restore", work, done, failed, writes=True))


def _records(restore: Restore) -> list[StepRecord]:
    return [restore.preparation, *restore.steps]


def _next_step(restore: Restore) -> Step | None:
    return Step.PREPARE if restore.needs_preparation else restore.next_step


def _gates(restore: Restore) -> Content:
    if not restore.gates:
        return wording.faint("Nothing has been closed or stopped.")
    by_position: dict[str, list[str]] = {}
    for name, position in restore.gates.items():
        by_position.setdefault(position, []).append(name.removeprefix("channel "))
    groups = (wording.joined(wording.state(word), f": {', '.join(names)}") for word, names in by_position.items())
    return wording.joined(*groups, between="    ")
