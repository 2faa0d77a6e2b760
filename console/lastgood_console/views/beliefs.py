"""What the agent believes, beside what is so."""

from collections.abc import Callable, Sequence

from lastgood.base import text
from lastgood.world.beliefs import Belief, BeliefCheck
from lastgood_console import wording
from lastgood_console.actions import Action
from lastgood_console.dialogs import Ask
from lastgood_console.rows import Column
from lastgood_console.shared_state import AgentReading
from lastgood_console.tasks import Task
from lastgood_console.views.base import CHOOSE_AN_AGENT, Lines, ListView


class BeliefsView(ListView[Belief]):
    TITLE = "World"
    HELP = "The step 'reconcile' checks each belief with your probes. The agent must then confirm what changed."

    def columns(self) -> Sequence[Column[Belief]]:
        return (
            Column("outcome", 9, lambda row: row.outcome),
            Column("about", 16, lambda row: row.key),
            Column("believed", 22, lambda row: row.believed),
            Column("really", 0, lambda row: row.actual),
        )

    def identity(self, row: Belief) -> str:
        return row.key

    def contents(self) -> tuple[Lines, Sequence[Belief]]:
        reading = self.shared.chosen
        if reading is None:
            return [CHOOSE_AN_AGENT], ()
        restored = reading.restore.audit if reading.restore else None
        audit = restored if reading.is_restoring else reading.audit or restored
        if audit is None:
            return [
                "A restore checks the agent's beliefs." + " Press a to check them now." * (not self.shared.is_read_only)
            ], ()
        state = (
            f"Confirmed by the {audit.confirmed_by}."
            if audit.confirmed_by
            else "Not yet confirmed." * bool(audit.to_confirm)
        )
        broken = [wording.joined(wording.state("failed"), f": {text.some(audit.broken_rules)}")] * bool(
            audit.broken_rules
        )
        overruled = [f"'{rule.name}' overrules {rule.overrules}." for rule in audit.rules if rule.overrules]
        return [wording.strong(f"{audit.tally().capitalize()}. {state}"), *broken, *overruled], audit.beliefs

    def details(self, row: Belief) -> Lines:
        return [
            wording.strong(f"{row.key}, {row.source}" + (f"; stale, as {row.stale}" if row.stale else "")),
            wording.field("Believed", row.believed),
            wording.field("Really", row.actual),
            wording.field("It says", row.answer or "nothing yet"),
        ]

    def own_actions(self) -> list[Action]:
        reading, writing = self.shared.chosen, self.shared.writing
        if reading is None:
            return []
        name, busy = reading.agent.name, "The restore does this itself." * reading.is_restoring
        question = Ask("Sign for the agent", ["The record will say that you confirmed, and not the agent."], "Say why.")
        return [
            writing(
                "a",
                "audit now",
                "Check the live agent's beliefs, and brief it",
                lambda op: self._run(reading, lambda: op.reconcile(name)),
                busy,
            ),
            writing(
                "c",
                "check its answer",
                "Compare its confirmation with the probes",
                lambda op: self._run(reading, lambda: op.check_confirmation(name)),
                busy,
            ),
            writing(
                "s",
                "",
                "Sign in the agent's place",
                lambda op: self.shared.ask(
                    question, lambda why: self._run(reading, lambda: op.check_confirmation(name, sign=why))
                ),
                busy,
            ),
        ]

    def _run(self, reading: AgentReading, work: Callable[[], BeliefCheck]) -> None:
        def show(audit: BeliefCheck) -> None:
            reading.audit = audit
            self.shared.redraw()

        self.shared.tasks.start(Task("The audit", lambda _: work(), show, writes=True))
