"""Every agent that this machine knows, worst first."""

from collections.abc import Callable, Sequence

from lastgood.base import text
from lastgood.ledger.history import Snapshot
from lastgood.operator import Operator
from lastgood.restore.model import Options
from lastgood_console import wording
from lastgood_console.actions import Action
from lastgood_console.rows import Column
from lastgood_console.setup_wizard import SettingUp
from lastgood_console.shared_state import AgentReading
from lastgood_console.triage import triage
from lastgood_console.views.base import Lines, ListView, failure_lines
from lastgood_console.views.drills import start_drill
from lastgood_console.views.history import start_backup


def _aged(snapshot: Snapshot | None) -> str:
    return f"{snapshot.seq}, {text.short_age(snapshot.time)}" if snapshot and snapshot.time else "none"


def _at_risk(reading: AgentReading) -> str:
    good = reading.brief.last_good if reading.brief else None
    if good is None or good.time is None:
        return "all" if reading.brief else ""
    files = f", {text.count(reading.pulse.files, 'file')}" if reading.pulse else ""
    return text.short_age(good.time) + files


class AgentsView(ListView[AgentReading]):
    TITLE = "Agents"
    IS_STACKED = True
    HELP = "Your agents, worst first. A restore now would lose the time since the last good snapshot, and those files."

    def columns(self) -> Sequence[Column[AgentReading]]:
        return (
            Column("agent", 0, lambda row: row.agent.name),
            Column("state", 9, lambda row: triage(row).state),
            Column("last good", 9, lambda row: _aged(row.brief.last_good) if row.brief else ""),
            Column("proven", 9, lambda row: _aged(row.brief.last_proven) if row.brief else ""),
            Column("would lose", 13, _at_risk),
            Column("next", 16, lambda row: triage(row).next),
        )

    def identity(self, row: AgentReading) -> str:
        return row.agent.name

    def draw_preview(self) -> None:
        super().draw_preview()
        self.shared.pointed_at = self.rows.current if self.display else None

    def leave(self) -> None:
        self.shared.pointed_at = None
        if reading := self.rows.current:
            self.shared.choose(reading)

    def draw(self) -> None:
        # Until someone moves it, the cursor stays on the worst.
        is_at_top = not self.rows.shown or self.rows.current is self.rows.shown[0]
        super().draw()
        if is_at_top and self.shared.chosen is None:
            self.rows.action_end(-1)

    def first_choice(self) -> AgentReading | None:
        return self.shared.chosen

    def contents(self) -> tuple[Lines, Sequence[AgentReading]]:
        readings = self.shared.readings
        if readings is None:
            return ["Reading the settings."], ()
        if not readings and self.shared.is_read_only:
            return ["No agent is followed yet. Quit, then run: lastgood follow NAME --owner KEY --vault VAULT"], ()
        if not readings:
            return [
                wording.strong("No agent is set up yet. Press s, and answer five questions."),
                "To practise on a staged incident first, quit and run: lastgood demo",
                "If you have a recovery kit, quit and run: lastgood recover KIT",
            ], ()
        needing = sum(triage(reading).state not in ("ok", "not read") for reading in readings)
        story = [self.shared.story] * bool(self.shared.story and not readings[0].restore)
        heading = f"{text.count(len(readings), 'agent')}, worst first. In need of a look: {needing or 'none'}."
        return [*story, wording.strong(heading)], sorted(readings, key=lambda reading: triage(reading).rank)

    def details(self, row: AgentReading) -> Lines:
        found, good, pulse = triage(row), row.brief.last_good if row.brief else None, row.pulse
        lines = [wording.joined(wording.state(found.state), f": {found.why}")] * bool(found.why)
        lines += [*failure_lines(row.history_failure), *failure_lines(row.host_failure)]
        if good and good.time:
            proof = "a drill has restored it" if good.state == "proven" else "no drill has restored it yet"
            lines.append(wording.field("Best", f"snapshot {good.seq}: the newest that looked sound, and {proof}."))
            changed = f"; {text.count(pulse.files, 'file')} of {text.size(pulse.bytes)} changed" if pulse else ""
            lines.append(wording.field("Loses", f"the {text.span(text.now() - good.time)} since{changed}."))
        running = (", where it runs" if pulse.is_running else ", where nothing has it open") if pulse else ""
        where = row.agent.vaults[0] if row.agent.vault_only else f"{row.agent.root} on {row.agent.place}{running}"
        return [*lines, wording.field("Lies in", where)]

    def own_actions(self) -> list[Action]:
        shared, reading = self.shared, self.rows.current
        setting_up = shared.writing(
            "s", "set up an agent" * (not reading), "Set up an agent", lambda op: SettingUp(shared, op).begin()
        )
        if reading is None:
            return [setting_up]
        good = reading.brief.last_good if reading.brief else None

        def writing(key: str, label: str, help: str, run: Callable[[Operator], object]) -> Action:
            return shared.writing(key, label, help, run, "" if good or key == "b" else "It has no good snapshot.")

        return [
            Action(
                "enter",
                "open",
                "Open this agent",
                lambda: shared.open_view("restore" if reading.is_restoring else "history"),
            ),
            writing(
                "r",
                "restore",
                "Examine it, and plan a restore of what is damaged. Nothing changes yet",
                lambda operator: shared.plan(operator, reading, None, Options()),
            ),
            writing("b", "back up", "Take a snapshot", lambda operator: start_backup(shared, operator, reading)),
            writing(
                "d", "drill", "Drill its last good snapshot", lambda op: start_drill(shared, op, reading, "last-good")
            ),
            Action("c", "check", "Show what the morning check finds", lambda: shared.open_view("check")),
            setting_up,
        ]
