"""The controlled restore, and what it sets aside."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from lastgood.api.operator_base import OperatorBase
from lastgood.base import durable
from lastgood.base.findings import Finding
from lastgood.base.progress import Progress, silent
from lastgood.errors import LastgoodError, Refused
from lastgood.live.restore_terms import RestoreStatus, Step
from lastgood.session import agents
from lastgood.session.access import Access
from lastgood.session.audit_log import actor
from lastgood.state.kinds.queue_items import Fate, Filter, Item

if TYPE_CHECKING:
    from lastgood.drill.driller import DrillPlace
    from lastgood.quarantine.export import Export
    from lastgood.quarantine.quarantine_store import QuarantineEntry
    from lastgood.restore.model import Options, Restore
    from lastgood.restore.rehearsal import Rehearsed
    from lastgood.restore.runner import RestoreRunner

Watcher = Callable[["Restore"], None]


def _unwatched(restore: "Restore") -> None:
    """The `Watcher` of a caller that shows nothing."""


class RestoreMethods(OperatorBase):
    def plan_restore(
        self,
        name: str,
        snapshot: str | None = None,
        options: "Options | None" = None,
        *,
        at_once: bool = False,
        progress: Progress = silent,
    ) -> "Restore":
        """The unfinished restore, unless this asks for another; or else the plan of a new one. Nothing is changed.

        With no `snapshot`, the live state is examined, and only what is damaged is replaced. A caller that will only
        stop the agent can have the plan `at_once`, and it is then completed later.
        """
        from lastgood.restore.model import Options

        with self._access(name) as access:
            return self._machine(access, progress).plan(snapshot, options or Options(), at_once=at_once)

    def run_restore(
        self,
        restore: "Restore",
        steps: Sequence[Step],
        *,
        confirm: str | None = None,
        progress: Progress = silent,
        watch: Watcher = _unwatched,
        pause_if_more_is_lost: bool = False,
    ) -> "Restore":
        """`confirm` must be the agent's name for a step that stops or replaces anything.

        After a pause, which comes before `promote`, the result's `further_losses` say what `restore` did not show.
        """
        with self._access(restore.agent) as access:
            done = self._machine(access, progress, watch).run(restore, steps, confirm, pauses=pause_if_more_is_lost)
        if done.status is RestoreStatus.FINISHED and steps:
            # The restore is over, whether or not this disk has room for its report.
            with suppress(LastgoodError, OSError):
                file = self.home.incident_report(done.agent, done.id)
                durable.make_folders(file.parent)
                durable.write(file, self.incident_report(done.agent).encode())
        return done

    def override(self, restore: "Restore", reason: str, check: str | None = None) -> "Restore":
        """Let the restore past a check: by default, the one that has just blocked it."""
        check = check or restore.blocked
        if check is None:
            raise Refused("Nothing blocks this restore, so there is nothing to override.", "Run it without --override.")
        with self._access(restore.agent) as access:
            return self._machine(access).override(restore, check, reason)

    def take_over(self, restore: "Restore", reason: str) -> "Restore":
        with self._access(restore.agent) as access:
            return self._machine(access).take_over(restore, reason)

    def abort(self, name: str, *, reopen: bool = False, progress: Progress = silent) -> "Restore":
        """Leave a restore before `promote`. With `reopen`, start the agent again and open everything."""
        with self._access(name) as access:
            return self._machine(access, progress).end(None, undo=False, reopen=reopen)

    def undo(self, name: str, *, confirm: str | None, reopen: bool = False, progress: Progress = silent) -> "Restore":
        """Put back the state that the last restore replaced, and quarantine the restored one."""
        with self._access(name) as access:
            return self._machine(access, progress).end(confirm, undo=True, reopen=reopen)

    def try_upgrade(
        self, name: str, migrate: str, allow_loss: Sequence[str] = (), *, progress: Progress = silent
    ) -> "tuple[Restore, list[Finding]]":
        """Take and drill a snapshot, and migrate a copy. Returns the plan of the real upgrade, and the evidence."""
        from lastgood.restore import upgrade
        from lastgood.restore.model import Options
        from lastgood.restore.plan import planner

        options = Options(upgrade=True, migrate=migrate, allow_loss=tuple(allow_loss))
        with self._task(name, "upgrade trial", migrate) as access:
            if planner.current(access, options):
                raise Refused(
                    f"A restore or upgrade of '{name}' is unfinished.", f"Continue it: lastgood restore {name}"
                )
            machine = self._machine(access, progress)
            planned = machine.plan(upgrade.proven_snapshot(access, progress).selector, options)
            return planned, machine.try_migration(planned)

    def rehearse(
        self, name: str, snapshot: str = "last-good", *, venue: "DrillPlace | None" = None, progress: Progress = silent
    ) -> "Rehearsed":
        """By default on the agent's host, where its program is installed."""
        from lastgood.drill.driller import DrillPlace
        from lastgood.restore.rehearsal import rehearse

        with self._task(name, "rehearse") as access:
            venue = venue or DrillPlace(access.agent.host, access.agent.host_program)
            result = rehearse(access, access.history().pick(snapshot), venue, progress)
            access.details.append(result.status_line())
            return result

    def decide_held(self, name: str, which: Filter, fate: Fate) -> list[Item]:
        """`fate` is TO_RELEASE, DEAD or HELD. Work goes back at `reopen`, or now if no restore is under way."""
        from lastgood.pending import held_items
        from lastgood.restore import pending_work
        from lastgood.restore.host import restore_marker

        agents.require_settings(self.home, self.agent(name).name)
        with self._task(name, "held work", fate) as access, access.host.connect() as host:
            restore = host.ask(restore_marker.unfinished, access.agent)
            if restore and not restore.is_promoted:
                raise Refused(
                    "Until the step 'promote', the live state still has this work itself.", "Decide after that step."
                )
            items = host.run(held_items.decide, access.agent, which, fate, actor())
            access.details += [item.id for item in items]
            released = {item.id: item for item in ([] if restore else host.run(held_items.release, access.agent))}
            if done := [item for item in released.values() if item.fate is Fate.RELEASED]:
                # The host's own list has it too, so a vault that is away holds nothing up.
                with suppress(LastgoodError):
                    access.record(pending_work.release_receipt(access, done))
            return [released.get(item.id, item) for item in items]

    def export_quarantine(self, name: str, entry: str, destination: Path, *, progress: Progress = silent) -> "Export":
        from lastgood.extract.extraction import check_destination
        from lastgood.quarantine.export import export

        check_destination(destination)
        with self._task(name, "quarantine export", entry) as access, access.connect_read_only() as host:
            return export(host, access.agent, entry, destination, progress)

    def note_quarantine(self, name: str, entry: str, note: str) -> "QuarantineEntry":
        from lastgood.base import text
        from lastgood.quarantine import inspection

        with self._task(name, "quarantine note", entry, note) as access, access.host.connect() as host:
            return host.run(
                inspection.note, access.agent, entry, text.printable(f"{text.stamp(text.now())}, {actor()}: {note}")
            )

    def purge_quarantine(self, name: str, entry: str, *, confirm: str | None) -> "QuarantineEntry":
        from lastgood.quarantine import inspection

        if confirm != name:
            raise Refused("This deletes the entry for good, and was not confirmed.", f"Add: --confirm {name}")
        with self._task(name, "quarantine purge", entry) as access, access.host.connect() as host:
            return host.run(inspection.purge, access.agent, entry)

    def sweep(self, name: str) -> "QuarantineEntry | None":
        """Move half-published files from the live state to quarantine."""
        from lastgood.quarantine import inspection

        with self._task(name, "quarantine sweep") as access, access.host.connect() as host:
            return host.run(inspection.sweep, access.agent)

    def _machine(self, access: Access, progress: Progress = silent, watch: Watcher = _unwatched) -> "RestoreRunner":
        from lastgood.restore.journal import Journal
        from lastgood.restore.runner import RestoreRunner

        agents.require_settings(self.home, access.agent.name)
        return RestoreRunner(access, Journal(self.home.state), self._audit_log, progress, watch)
