"""The four lines that frame every view."""

from typing import TYPE_CHECKING

from textual.content import Content
from textual.widgets import Static

from lastgood import text
from lastgood_console import wording

if TYPE_CHECKING:
    from lastgood_console.app import Console

_BAR_CELLS = 16


class Bar(Static):
    _drawn: Content | None = None

    def draw(self, console: "Console") -> None:
        content = self.words(console)
        if self._drawn is None or not content.is_same(self._drawn):
            self._drawn = content
            self.update(content, layout=False)

    def words(self, console: "Console") -> Content:
        """Each bar says its own."""
        return Content()


class Header(Bar):
    def words(self, console: "Console") -> Content:
        desk = console.desk
        mode = wording.plain(" READ-ONLY " if desk.is_read_only else " LIVE ", "bold reverse")
        if desk.chosen is None:
            return wording.joined(mode, wording.strong("lastgood"), between="  ")
        agent, history = desk.chosen.agent, desk.chosen.history
        age = f"vault read {text.age(history.read_at)}" if history else "vault not read yet"
        where = wording.joined(wording.strong(agent.name), f" on {agent.place}")
        return wording.joined(mode, where, wording.faint(age), between="  ")


class Tabs(Bar):
    def words(self, console: "Console") -> Content:
        def tabs(letters: int) -> Content:
            return wording.joined(
                *(
                    wording.plain(f" {number} {view.TITLE} ", "bold reverse")
                    if view is console.view
                    else wording.faint(f" {number} {view.TITLE[:letters]} ")
                    for number, view in enumerate(console.views, 1)
                )
            )

        return next(
            (line for letters in (20, 7, 5) if (line := tabs(letters)).cell_length <= console.size.width), tabs(4)
        )


class Activity(Bar):
    def words(self, console: "Console") -> Content:
        if not console.tasks.running:
            return Content()
        task = console.tasks.writing or console.tasks.running[-1]
        parts = [wording.strong(f" {task.label}…")]
        if tick := task.tick:
            if tick.total:
                filled = min(_BAR_CELLS, _BAR_CELLS * tick.done // tick.total)
                parts.append(wording.plain("█" * filled + "░" * (_BAR_CELLS - filled), "$text-primary"))
            parts.append(wording.plain(task.pace.describe(tick) or tick.label))
        return wording.joined(*parts, between=" ")


class Keys(Bar):
    def words(self, console: "Console") -> Content:
        offered = [action for action in console.actions() if action.label]
        if console.desk.is_read_only:
            offered = [action for action in offered if not action.dangerous]
        entries = [
            wording.faint(f" {action.key_name} {action.label}")
            if action.why_not
            else wording.joined(wording.plain(f" {action.key_name}", "bold $text-accent"), f" {action.label}")
            for action in offered
        ]
        # On a narrow screen, help and quit are the last to go.
        while len(entries) > 2 and sum(entry.cell_length + 1 for entry in entries) > console.size.width:
            del entries[-3]
        return wording.joined(*entries, between=" ")
