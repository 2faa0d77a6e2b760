"""The four lines that frame every view."""

from typing import TYPE_CHECKING

from textual.content import Content
from textual.widgets import Static

from lastgood.base import text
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
        shared = console.shared
        mode = wording.plain(" READ-ONLY " if shared.is_read_only else " LIVE ", "bold reverse")
        if shared.chosen is None or console.view.id == "agents":
            read = [one.brief.read_at for one in shared.readings or () if one.brief]
            age = f"oldest reading {text.age(min(read))}" if read else ""
            return wording.joined(mode, wording.strong("lastgood"), wording.faint(age), between="  ")
        agent, brief = shared.chosen.agent, shared.chosen.brief
        age = f"vault read {text.age(brief.read_at)}" if brief else "vault not read yet"
        where = wording.joined(wording.strong(agent.name), f" on {agent.place}")
        return wording.joined(mode, where, wording.faint(age), between="  ")


class Tabs(Bar):
    def words(self, console: "Console") -> Content:
        shown = console.view.PARENT or console.view.id
        tabs = [
            wording.plain(f"{number} {view.TITLE}", "bold reverse" if view.id == shown else "dim")
            for number, view in enumerate(console.tabs, 1)
        ]
        spare = console.size.width - 1 - sum(tab.cell_length for tab in tabs)
        return wording.joined(" ", wording.joined(*tabs, between=" " * min(3, max(1, spare // (len(tabs) - 1)))))


class Activity(Bar):
    def words(self, console: "Console") -> Content:
        if not console.tasks.running:
            return Content()
        if (task := console.tasks.foremost) is None:
            return wording.faint(f" Asking vaults and hosts: {len(console.tasks.running):,} to go")
        parts = [wording.strong(f" {task.label}…")]
        if tick := task.tick:
            if tick.total:
                filled = min(_BAR_CELLS, _BAR_CELLS * tick.done // tick.total)
                parts.append(wording.plain("█" * filled + "░" * (_BAR_CELLS - filled), "$text-primary"))
            parts.append(wording.plain(task.pace.describe(tick) or tick.label))
        parts.append(wording.faint(" cancelling" if task.is_cancelled else " ^X cancels"))
        return wording.joined(*parts, between=" ")


class Keys(Bar):
    def words(self, console: "Console") -> Content:
        offered = [action for action in console.actions() if action.label]
        if console.shared.is_read_only:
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
