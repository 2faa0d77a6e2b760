"""The restore as one journalled state machine. The console and the command line both drive it."""

import copy
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from lastgood import locks, text
from lastgood.access import Access
from lastgood.errors import LastgoodError, Refused
from lastgood.findings import Finding, Level
from lastgood.hosts.connection import Connection
from lastgood.local.audit_log import AuditLog, actor
from lastgood.local.journal import Journal
from lastgood.progress import Progress
from lastgood.recovery import live, plans, quarantine
from lastgood.recovery.model import Restore, StepRecord, Target
from lastgood.recovery.run import Run, SnapshotRejected
from lastgood.recovery.stages import RestoreStatus, Step, StepStatus
from lastgood.recovery.steps import STEPS

#: Told of every change, with a copy of its own.
Watcher = Callable[[Restore], None]


class Machine:
    def __init__(self, access: Access, journal: Journal, audit_log: AuditLog) -> None:
        self._access = access
        self._agent = access.agent
        self._journal = journal
        self._audit_log = audit_log

    def plan(self, selector: str | None) -> Restore:
        """The unfinished restore, unless `selector` names another snapshot. Nothing is changed."""
        current = self._journal.latest(self._agent.name)
        if current and current.status is not RestoreStatus.UNFINISHED:
            current = None
        if current and selector in (None, current.snapshot.asked, str(current.snapshot.seq)):
            return self._with_plans(current)
        planned = self._plan_new(selector or "last-good")
        return self._with_plans(current if current and current.snapshot.digest == planned.snapshot.digest else planned)

    def run(
        self, restore: Restore, steps: Sequence[Step], confirm: str | None, progress: Progress, watch: Watcher
    ) -> Restore:
        name = self._agent.name
        if confirm != name and any(step.needs_confirmation for step in steps):
            raise Refused(
                f"This stops '{name}' or replaces its state, and was not confirmed.", f"Add: --confirm {name}"
            )
        with ExitStack() as stack:
            stack.enter_context(locks.exclusive(self._access.home.lock_file(name, "restore"), f"A restore of '{name}'"))
            restore = self._as_journalled(restore)
            host = stack.enter_context(self._access.host.connect(progress))
            for step in steps:
                if reason := restore.why_not(step):
                    raise Refused(
                        f"The step '{step}' cannot run now. {reason}", "Continue the restore, or start a new one."
                    )
                self._run_step(restore, step, host, progress, watch)
        return restore

    def _plan_new(self, selector: str) -> Restore:
        """All that can be checked is checked here, before the agent is stopped."""
        snapshot = self._access.history().pick(selector)
        reader = self._access.open_snapshot(snapshot)
        self._access.require_packs(snapshot)
        needed = reader.disk_bytes(reader.entries())
        with self._access.host.connect_read_only() as host:
            survey = host.ask(live.survey, self._agent, reader.root.notes)
        if survey.obstacle:
            raise Refused(
                f"{survey.root} on {self._agent.place} cannot be replaced: {survey.obstacle}.",
                "A restore renames the root. Mend that, or use 'lastgood extract' and move the files yourself.",
            )
        if survey.free_bytes < needed + survey.carried_bytes:
            raise Refused(
                f"The restore needs {text.size(needed + survey.carried_bytes)} beside {survey.root}, "
                f"and {text.size(survey.free_bytes)} is free.",
                "Free some space there. Nothing was changed.",
            )
        manifest = reader.manifest
        target = Target(
            asked=selector,
            seq=snapshot.seq,
            digest=snapshot.digest or "",
            state=snapshot.state,
            time=manifest.time,
            files=manifest.totals.files,
            bytes=manifest.totals.bytes,
            notes=reader.root.notes,
            environment=reader.root.environment,
        )
        return Restore(
            id=quarantine.new_id(),
            agent=self._agent.name,
            status=RestoreStatus.PLANNED,
            actor=actor(),
            started=text.now(),
            snapshot=target,
            survey=survey,
            steps=[StepRecord(step=step) for step in Step],
        )

    def _with_plans(self, restore: Restore) -> Restore:
        for record in restore.steps:
            if record.status is not StepStatus.DONE:
                record.plan = plans.plan_of(record.step, self._agent, restore)
        return restore

    def _as_journalled(self, restore: Restore) -> Restore:
        """The journal is the truth: another console may have moved on since the caller looked."""
        latest = self._journal.latest(self._agent.name)
        if latest and latest.id == restore.id:
            return latest
        if restore.status is not RestoreStatus.PLANNED:
            raise Refused("Another restore has taken the place of this one.", "Look at it before you go on.")
        return copy.deepcopy(restore)

    def _run_step(self, restore: Restore, step: Step, host: Connection, progress: Progress, watch: Watcher) -> None:
        def save() -> None:
            self._journal.save(self._with_plans(restore))
            watch(copy.deepcopy(restore))

        restore.steps[step.position :] = [StepRecord(step=later) for later in list(Step)[step.position :]]
        record = restore.record(step)
        restore.status, record.status, record.started = RestoreStatus.UNFINISHED, StepStatus.RUNNING, text.now()
        save()
        target = restore.snapshot
        action, detail = f"restore {step}", f"snapshot {target.seq}, restore {restore.id}"
        self._audit_log.record(restore.agent, action, "started", detail)
        started = time.monotonic()
        try:
            STEPS[step](Run(self._agent, restore, record, host, self._access, progress, save))
        except LastgoodError as error:
            record.status = StepStatus.FAILED
            record.evidence.append(Finding(Level.DAMAGE, error.message, error.hint))
            if isinstance(error, SnapshotRejected):
                restore.status = RestoreStatus.ABANDONED
                with suppress(LastgoodError):
                    self._access.reject_snapshot(target.digest, error.message)
            raise
        else:
            record.status = StepStatus.DONE
            if step is Step.REOPEN:
                restore.status = RestoreStatus.FINISHED
        finally:
            record.seconds = round(time.monotonic() - started, 2)
            save()
            self._audit_log.record(restore.agent, action, record.status.value, detail)
