"""Pending work that restores have set aside."""

from collections.abc import Sequence

from lastgood.base import text
from lastgood.operator import Operator
from lastgood.state.kinds.queue_items import Fate, Filter, Item, WorkVerdict, failures, tally
from lastgood_console import wording
from lastgood_console.actions import Action
from lastgood_console.dialogs import confirm_name
from lastgood_console.rows import Column
from lastgood_console.shared_state import AgentReading
from lastgood_console.tasks import Task
from lastgood_console.views.base import AskedOfHost, Lines


class HeldView(AskedOfHost[Item]):
    TITLE = "Held"
    HELP = "Work that was pending in the snapshot, or came in after it. Nothing is released unless you say so."
    EMPTY = "No work is held. A restore sets pending messages and jobs aside here."

    def columns(self) -> Sequence[Column[Item]]:
        return (
            Column("verdict", 12, lambda row: row.verdict),
            Column("fate", 13, lambda row: row.fate),
            Column("queue", 13, lambda row: row.queue),
            Column("item", 0, lambda row: row.summary),
        )

    def identity(self, row: Item) -> str:
        return row.id

    def ask(self, name: str) -> list[Item]:
        return self.shared.engine.held_work(name)

    def summary(self, rows: Sequence[Item]) -> str:
        waiting = [item for item in rows if item.fate is Fate.HELD]
        back = " Press 5 to go on with the restore." * bool(self.shared.chosen and self.shared.chosen.is_restoring)
        return (f"Held until you decide: {tally(waiting)}." if waiting else "Every item has been decided on.") + back

    def details(self, row: Item) -> Lines:
        decided = [wording.field("Decided", f"{text.stamp(row.decided)} by {row.decided_by}")] if row.decided else []
        return [
            wording.strong(row.summary),
            wording.joined(wording.state(row.verdict), f": {row.evidence}"),
            *map(wording.finding, failures([row])),
            wording.field("From", f"{row.queue} in {row.path}"),
            *decided,
        ]

    def own_actions(self) -> list[Action]:
        reading, row = self.shared.chosen, self.rows.current
        if reading is None:
            return []
        one = [row] if row and row.fate is not Fate.RELEASED else []
        waiting = [item for item in self.rows.shown if item.fate is Fate.HELD]
        not_done = [item for item in waiting if item.verdict is WorkVerdict.NOT_DONE]

        def offer(key: str, label: str, help: str, items: list[Item], fate: Fate) -> Action:
            return self.shared.writing(
                key, label, help, lambda op: self._decide(op, reading, items, fate), "" if items else "No item fits."
            )

        return [
            offer("r", "release", "Release this item", one, Fate.TO_RELEASE),
            offer("x", "dead-letter", "Dead-letter this item", one, Fate.DEAD),
            offer("A", "release all not done", "Release every item shown that is not done", not_done, Fate.TO_RELEASE),
            offer("X", "", "Dead-letter every held item shown", waiting, Fate.DEAD),
            offer("u", "", "Take back the decision on this item", one, Fate.HELD),
        ]

    def _decide(self, operator: Operator, reading: AgentReading, items: list[Item], fate: Fate) -> None:
        name, which = reading.agent.name, Filter(ids=tuple(item.id for item in items))

        def start(confirmed: str | None) -> None:
            if confirmed:
                work = Task(
                    "Deciding", lambda _: operator.decide_held(name, which, fate), lambda _: self.enter(), writes=True
                )
                self.shared.tasks.start(work)

        risky = any(item.verdict is not WorkVerdict.NOT_DONE for item in items)
        if fate is Fate.TO_RELEASE and (risky or not reading.is_restoring):
            warning = "It may be done a second time." if risky else "The agent acts on it at once."
            self.app.push_screen(
                confirm_name("Release?", [warning, *(f"• {item.summary}" for item in items[:50])], name), start
            )
        else:
            start(name)
