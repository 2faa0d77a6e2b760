"""The restore as one journalled state machine. The console and the command line both drive it."""

import copy
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

from lastgood import locks, text
from lastgood.access import Access
from lastgood.errors import LastgoodError, Refused, Unreachable
from lastgood.findings import Finding, Level
from lastgood.hosts.base import open_host
from lastgood.ledger.receipts import Override
from lastgood.local.audit_log import AuditLog, actor
from lastgood.local.journal import Journal
from lastgood.progress import Progress
from lastgood.recovery import ending, marker, opening, planning, plans, staging, steps
from lastgood.recovery.model import Options, Restore, StepRecord
from lastgood.recovery.moving import agent_of
from lastgood.recovery.run import Line, MigrationRejected, Run, SnapshotRejected
from lastgood.recovery.stages import RestoreStatus, Step, StepStatus

#: Told of every change, with a copy of its own.
Watcher = Callable[[Restore], None]

_STEPS: dict[Step, Callable[[Run], None]] = {
    Step.STOP: steps.stop,
    Step.RESTORE: steps.restore,
    Step.VALIDATE: steps.validate,
    Step.REBUILD: steps.rebuild,
    Step.PROMOTE: steps.promote,
    Step.RECONCILE: opening.reconcile,
    Step.CANARY: opening.canary,
    Step.REOPEN: opening.reopen,
}


class Machine:
    def __init__(
        self, access: Access, journal: Journal, audit_log: AuditLog, progress: Progress, watch: Watcher
    ) -> None:
        self._access = access
        self._name = access.agent.name
        self._journal = journal
        self._audit_log = audit_log
        self._progress = progress
        self._watch = watch
        self._has_just_settled = False

    def plan(self, selector: str | None, options: Options) -> Restore:
        latest = self._settled(options)
        if latest and latest.status is RestoreStatus.FINISHED and self._has_just_settled and selector is None:
            # The caller came to continue it, and must not start another by that.
            return latest
        planned = planning.plan(self._access, latest if latest and latest.is_open else None, selector, options)
        if latest and latest.id != planned.id and latest.status in (RestoreStatus.UNFINISHED, RestoreStatus.ABANDONED):
            planned.interrupts = latest.id if latest.is_promoted else latest.interrupts
        return self._with_plans(planned)

    def _settled(self, options: Options) -> Restore | None:
        """The latest restore. If it is over, but journal or host has not heard, both are told now."""
        latest, ours = planning.agreed(self._access, options), self._journal.latest(self._name)
        if latest is None or latest.is_open:
            return latest
        if ours and ours.is_open and ours.id == latest.id:
            self._journal.save(latest)
            self._has_just_settled = True
        with suppress(LastgoodError), self._access.host.connect() as host:
            if (stale := host.ask(marker.unfinished, self._access.agent)) and stale.id == latest.id:
                host.run(marker.put, self._access.agent, latest, False)
                self._has_just_settled = True
        return latest

    def run(self, restore: Restore, wanted: Sequence[Step], confirm: str | None) -> Restore:
        if any(step.needs_confirmation for step in wanted):
            self._require_name(confirm)
        if restore.snapshot.fails_validation and Step.STOP in wanted[:-1] and "validation" not in restore.overrides:
            raise Refused(
                f"No snapshot is good, and the best, {restore.snapshot.seq}, would fail validation. "
                + " ".join(restore.snapshot.flaws),
                "Nothing was changed. To restore it all the same, add: --despite-damage REASON",
            )
        with self._holding(restore) as run:
            for step in wanted:
                if reason := run.restore.why_not(step):
                    raise Refused(
                        f"The step '{step}' cannot run now. {reason}", "Continue the restore, or start a new one."
                    )
                self._run_step(run, step)
            return run.restore

    def override(self, restore: Restore, check: str, reason: str) -> Restore:
        """A plan that has not begun gets it too, and it is recorded all the same."""
        with self._holding(restore) as run:
            run.restore.overrides[check], run.restore.blocked = f"{actor()}: {text.printable(reason)}", None
            self._on_record(run, check, reason)
            return run.restore

    def take_over(self, restore: Restore, reason: str) -> Restore:
        with self._holding(restore, taking_over=True) as run:
            self._on_record(run, f"taken over from {restore.actor}", reason)
            return run.restore

    def end(self, confirm: str | None, *, undo: bool, reopen: bool) -> Restore:
        restore = self._settled(Options())
        over = (
            (RestoreStatus.ABORTED, RestoreStatus.ABANDONED) if undo else (RestoreStatus.FINISHED, RestoreStatus.UNDONE)
        )
        if restore is None or restore.status in over:
            state = f"is {restore.status}" if restore else "has not been restored from here"
            raise Refused(
                f"There is nothing to {'undo' if undo else 'abort'}: '{self._name}' {state}.", "Nothing was changed."
            )
        if undo:
            self._require_name(confirm)
        with self._holding(restore) as run:
            run.record = run.restore.ending = StepRecord(
                step=Step.PROMOTE, status=StepStatus.RUNNING, started=text.now()
            )
            with self._logged(run, "undo" if undo else "abort"):
                (ending.undo if undo else ending.abort)(run, reopen=reopen)
            if not undo and (earlier := self._journal.find(run.restore.interrupts or "")):
                self._return_to(run, earlier)
            return run.restore

    def _return_to(self, run: Run, earlier: Restore) -> None:
        earlier.status, earlier.gates = RestoreStatus.UNFINISHED, run.restore.gates
        earlier.steps[Step.CANARY.position :] = [StepRecord(step=Step.CANARY), StepRecord(step=Step.REOPEN)]
        self._journal.save(self._with_plans(earlier))
        run.host.run(marker.put, run.agent, earlier, False)

    def try_migration(self, restore: Restore) -> list[Finding]:
        """On a copy, while the agent runs on. Nothing is journalled, since nothing live changes."""
        with self._lock(), closing(Line(self._access.host, self._progress)) as line:
            run = Run(
                self._access.agent,
                restore,
                StepRecord(step=Step.VALIDATE),
                line,
                self._access,
                self._progress,
                lambda: None,
            )
            try:
                steps.stage_snapshot(run)
                run.record.evidence.clear()
                steps.migrate(run)
            finally:
                with suppress(LastgoodError):
                    run.host.run(staging.clear, run.agent)
            return run.record.evidence

    def _require_name(self, confirm: str | None) -> None:
        if confirm != self._name:
            raise Refused(
                f"This stops '{self._name}' or replaces its state, and was not confirmed.",
                f"Add: --confirm {self._name}",
            )

    def _lock(self) -> ExitStack:
        stack = ExitStack()
        stack.enter_context(
            locks.exclusive(self._access.home.lock_file(self._name, "restore"), f"A restore of '{self._name}'")
        )
        return stack

    @contextmanager
    def _holding(self, planned: Restore, *, taking_over: bool = False) -> Iterator[Run]:
        home = self._access.home
        with self._lock() as stack:
            restore = self._as_journalled(planned, taking_over=taking_over)
            agent = agent_of(self._access.agent, restore)
            host = stack.enter_context(open_host(home, agent.host, agent.host_program))
            line = stack.enter_context(closing(Line(host, self._progress)))
            if restore.is_open:
                line.get().run(marker.put, agent, restore, taking_over)

            def save() -> None:
                if restore.status is not RestoreStatus.PLANNED:
                    self._journal.save(self._with_plans(restore))
                self._watch(copy.deepcopy(restore))
                # This also finds out whether another operator has taken over.
                if restore.status is not RestoreStatus.PLANNED and not line.is_broken:
                    with suppress(Unreachable):
                        line.get().run(marker.put, agent, restore, False)

            yield Run(agent, restore, StepRecord(step=Step.STOP), line, self._access, self._progress, save)

    def _as_journalled(self, planned: Restore, *, taking_over: bool) -> Restore:
        """The journal is the truth: another console may have moved on since the caller looked."""
        latest, me = self._journal.latest(self._name), planning.holder_id(self._access.home)
        if planned.holder != me and planned.is_open and not taking_over:
            raise marker.held_by_another(planned)
        if latest and latest.id == planned.id and planned.holder == me:
            latest.options = planned.options
            return latest
        if latest and latest.is_open and planned.status is not RestoreStatus.PLANNED and planned.holder == me:
            raise Refused("Another restore has taken the place of this one.", "Look at it before you go on.")
        restore = copy.deepcopy(planned)
        restore.holder, restore.actor = me, actor()
        return restore

    def _with_plans(self, restore: Restore) -> Restore:
        agent = agent_of(self._access.agent, restore)
        for record in restore.steps:
            if record.status is not StepStatus.DONE:
                record.plan = plans.plan_of(record.step, agent, restore)
        return restore

    def _on_record(self, run: Run, what: str, reason: str) -> None:
        if not reason.strip():
            raise Refused("The reason is empty.", "Say why, for whoever reads the record later.")
        self._audit_log.record(self._name, "override", "done", f"restore {run.restore.id}, {what}: {reason}")
        run.put_on_record(Override(restore=run.restore.id, what=what), reason)
        run.save()

    def _run_step(self, run: Run, step: Step) -> None:
        restore = run.restore
        restore.steps[step.position :] = [StepRecord(step=later) for later in list(Step)[step.position :]]
        run.record, restore.blocked, restore.status = restore.record(step), None, RestoreStatus.UNFINISHED
        run.record.status, run.record.started = StepStatus.RUNNING, text.now()
        with self._logged(run, f"restore {step}"):
            try:
                _STEPS[step](run)
            except (SnapshotRejected, MigrationRejected) as error:
                restore.status = RestoreStatus.ABANDONED
                if isinstance(error, SnapshotRejected):
                    with suppress(LastgoodError):
                        self._access.reject_snapshot(restore.snapshot.digest, restore.id)
                raise
            if step is Step.REOPEN:
                restore.status = RestoreStatus.FINISHED

    @contextmanager
    def _logged(self, run: Run, action: str) -> Iterator[None]:
        record, detail = run.record, f"{run.restore.source}, restore {run.restore.id}"
        run.save()
        self._audit_log.record(self._name, action, "started", detail)
        started = time.monotonic()
        try:
            yield
            record.status = StepStatus.DONE
        except LastgoodError as error:
            record.status = StepStatus.FAILED
            record.evidence.append(Finding(Level.DAMAGE, error.message, error.hint))
            raise
        finally:
            record.seconds = round(time.monotonic() - started, 2)
            self._audit_log.record(self._name, action, record.status.value, detail)
            run.save()
