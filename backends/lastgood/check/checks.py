"""The morning check. It goes by what the vaults hold, and never by the host's word."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from enum import IntEnum

import msgspec

from lastgood.admin.schedule import timetable
from lastgood.admin.schedule.reinstallation import has_scheduled_backup
from lastgood.base import text
from lastgood.base.findings import Finding, Level, exit_status
from lastgood.check import other_user
from lastgood.errors import LastgoodError
from lastgood.format.receipts import Restored, Reviewed
from lastgood.hosts import enrolled_agents
from lastgood.ledger.assessment import Assessment
from lastgood.ledger.history import History, Snapshot, State
from lastgood.validate import fault_messages
from lastgood.validate.high_water_marks import HighWaterMark
from lastgood.validate.loss_rules import loss_in
from lastgood.vaults import layout
from lastgood.vaults.address import is_path, pack_lifetime, parse_url


class CheckStatus(IntEnum):
    """The exit statuses of a monitoring plugin."""

    OK = 0
    WARNING = 1
    CRITICAL = 2
    UNKNOWN = 3


class Checked(msgspec.Struct, frozen=True, kw_only=True):
    agent: str
    #: The name of a `CheckStatus`, in lower case.
    status: str
    last_good: int | None = None
    last_good_time: datetime | None = None
    last_proven: int | None = None
    last_proven_time: datetime | None = None
    #: Worst first. The level "damage" is what makes a check critical.
    findings: tuple[Finding, ...]

    @property
    def code(self) -> CheckStatus:
        return CheckStatus[self.status.upper()]

    def status_line(self) -> str:
        if self.code is not CheckStatus.OK:
            return f"{self.agent}: {self.findings[0].message}"
        taken = text.age(self.last_good_time) if self.last_good_time else "never"
        return f"{self.agent}: last good is {self.last_good}, taken {taken}; last proven is {self.last_proven}."


def out_of_reach(agent: str, error: LastgoodError) -> Checked:
    return Checked(
        agent=agent, status="critical", findings=(Finding(Level.DAMAGE, error.message, error.hint, "vault-down"),)
    )


class Checker:
    def __init__(self, assessment: Assessment, history: History) -> None:
        self._assessment = assessment
        self._ledger = assessment.ledger
        self._agent = assessment.ledger.agent
        self._history = history
        self._now = text.now()

    def run(self, *more: Finding) -> Checked:
        good, proven = self._history.last_good, self._history.last_proven
        vault_findings = [
            msgspec.structs.replace(finding, level=Level.DAMAGE) if finding.code == "vault-down" else finding
            for finding in self._history.findings
        ]
        findings = [*vault_findings, *self._newest(), *self._freshness(), *self._lifecycle(), *more]
        findings += [*self._review(), *self._set_up()]
        return Checked(
            agent=self._agent.name,
            status=CheckStatus(exit_status(findings)).name.lower(),
            last_good=good.seq if good else None,
            last_good_time=self._taken(good) if good else None,
            last_proven=proven.seq if proven else None,
            last_proven_time=self._taken(proven) if proven else None,
            findings=tuple(sorted(findings, key=lambda finding: -list(Level).index(finding.level))),
        )

    def _taken(self, snapshot: Snapshot) -> datetime:
        """The earlier of its own date and its arrival. So neither a fast clock nor a copied vault makes it fresh."""
        sound = self._ledger.chain.sound[snapshot.digest or ""]
        arrived = datetime.fromtimestamp(int(min(sound.link.vaults.values())), UTC)
        return min(sound.record.time, arrived)

    def _freshness(self) -> Iterator[Finding]:
        name, limits, history = self._agent.name, self._agent.check, self._history
        why = f"Run 'lastgood schedule show {name}' for the cause"
        good = history.last_good
        if good is None:
            yield Finding(Level.DAMAGE, "There is no good backup.", f"Run 'lastgood backup {name}'.", "no-backup")
            return
        if self._now - self._taken(good) > timedelta(hours=limits.backup_hours):
            message = f"The last good backup, {good.seq}, was taken {text.age(self._taken(good))}."
            yield Finding(
                Level.DAMAGE, message, f"{why}, and check the host's clock. Then: lastgood backup {name}", "stale"
            )
        proven = history.last_proven
        since = self._taken(proven or next(snapshot for snapshot in history.snapshots if snapshot.is_good))
        is_late = self._now - since > timedelta(hours=limits.proof_hours)
        if proven is None:
            level = Level.DAMAGE if is_late else Level.WARNING
            yield Finding(level, "No snapshot has been proven by a drill.", f"Run 'lastgood drill {name}'.", "unproven")
        elif is_late:
            message = f"The newest proven snapshot, {proven.seq}, was taken {text.age(since)}."
            yield Finding(Level.DAMAGE, message, f"{why}. Then: lastgood drill {name}", "unproven")

    def _newest(self) -> Iterator[Finding]:
        name, good = self._agent.name, self._history.last_good
        after = [one for one in self._history.snapshots if one.digest and one.seq > (good.seq if good else 0)]
        marked_bad = self._ledger.receipt_index.marked_bad
        for snapshot in [one for one in after if one.state is State.SUSPECT and one.digest not in marked_bad][-1:]:
            hint = fault_messages.advice(name, snapshot.seq, snapshot.reasons)
            yield Finding(
                Level.WARNING, f"Snapshot {snapshot.seq} is suspect: {'; '.join(snapshot.reasons)}.", hint, "suspect"
            )
        for snapshot in self._history.snapshots:
            is_news = snapshot.drilled and self._now - snapshot.drilled < timedelta(hours=self._agent.check.proof_hours)
            if self._ledger.receipt_index.is_condemned(snapshot.digest or "") and (snapshot in after[-1:] or is_news):
                level = Level.DAMAGE if snapshot in after else Level.WARNING
                message = f"Snapshot {snapshot.seq} is damaged: {'; '.join(snapshot.reasons)}."
                yield Finding(
                    level, message, f"'lastgood drill {name} {snapshot.seq}' names the files.", "failed-drill"
                )
        if good is None:
            return
        if good.totals.unreadable:
            message = f"Snapshot {good.seq} lacks {text.count(good.totals.unreadable, 'file')} that could not be read."
            yield Finding(Level.WARNING, message, f"'lastgood backup {name}' names them.", "unreadable")
        for words in self._unreported_losses(good.digest or ""):
            message = f"The host called snapshot {good.seq} sound, but its own figures disagree. {words}"
            yield Finding(Level.DAMAGE, message, "Look at that host, and at its thresholds.", "unflagged")

    def _unreported_losses(self, digest: str) -> Iterator[str]:
        """Against the snapshot just before it, where nothing came between the two."""
        chain, standing = self._ledger.chain.sound, self._ledger.receipt_index
        record = chain[digest].record
        if record.suspect or record.previous not in chain or not standing.is_good(record.previous):
            return
        previous = chain[record.previous].record
        if previous.format == 1 or any(signed.event.after == previous.seq for signed in standing.of(Restored)):
            return
        then, now = previous.inventory().parts, record.inventory().parts
        for part, last in then.items():
            above = then[last.parent].parent if last.parent in then else ""
            loss = loss_in([HighWaterMark(last, previous.seq)], now.get(part), self._agent.suspect)
            if loss and {part, last.parent, above}.isdisjoint(record.rebased):
                yield fault_messages.describe(loss.as_fault(part, last.kind, record.seq), {})

    def _lifecycle(self) -> Iterator[Finding]:
        policy, history = self._ledger.keys.current.retention, self._history
        precious = [
            one for one in history.snapshots if one.held or one is history.last_proven or one is history.last_good
        ]
        for address, held in self._ledger.copies.held.items():
            if not (lifetime := pack_lifetime(address)):
                continue
            if policy is None:
                message = f"{address} deletes packs by age, and no retention policy allows for that."
                yield Finding(
                    Level.WARNING, message, f"Sign one with 'lastgood retention {self._agent.name}'.", "lifecycle"
                )
            promised = policy.horizon if policy else lifetime / 2
            for snapshot in precious:
                needs = self._assessment.needs.get(snapshot.digest or "")
                arrivals = [held[name].arrived for name in map(layout.pack, needs.all if needs else ()) if name in held]
                dies = datetime.fromtimestamp(min(arrivals, default=self._now.timestamp()), UTC) + lifetime
                if dies - self._now < promised / 2:
                    yield Finding(
                        Level.DAMAGE,
                        f"The lifecycle rule of {address} reaches snapshot {snapshot.seq} on {text.stamp(dies)}.",
                        "It spares neither holds nor the last proven snapshot. Lengthen the rule, add a vault without "
                        "one, or take and drill a new backup.",
                        "lifecycle",
                    )

    def _review(self) -> Iterator[Finding]:
        reviews = [signed.receipt.time for signed in self._ledger.receipt_index.of(Reviewed)]
        first = [self._taken(one) for one in self._history.snapshots[:1] if one.digest in self._ledger.chain.sound]
        for since in reviews[-1:] or first:
            if self._now - since > timedelta(days=self._agent.check.review_days):
                last = f"The last one was signed {text.age(since)}." if reviews else "There has been none."
                hint = f"Run 'lastgood review {self._agent.name}', or press 8 in the console."
                yield Finding(Level.WARNING, f"The weekly review is overdue. {last}", hint, "unreviewed")

    def _set_up(self) -> Iterator[Finding]:
        agent = self._agent
        if all(is_path(address) or parse_url(address).place == agent.host for address in agent.vaults):
            hint = f"Add one with 'lastgood vault add {agent.name} ssh://HOST/PATH'."
            yield Finding(Level.WARNING, "No copy is off the agent's machine.", hint, "on-machine")
        newest = self._ledger.chain.newest
        yield from other_user.findings(agent, newest.record if newest else None)
        if agent.host and newest and newest.record.settings not in ("", enrolled_agents.settings_hash(agent)):
            message = f"The settings have changed since {agent.host} took its last backup, and it may not have them."
            yield Finding(Level.WARNING, message, f"Run 'lastgood backup {agent.name}' to send them.", "stale-settings")
        if not has_scheduled_backup(self._ledger):
            hint = f"Run 'lastgood schedule install {agent.name}', then 'lastgood schedule prove {agent.name}'."
            if timetable.on_record(self._ledger).get("backup"):
                hint = f"Wait for the next one, or run 'lastgood schedule prove {agent.name}'."
            yield Finding(
                Level.WARNING, "No scheduled backup has succeeded since the host was enrolled.", hint, "unscheduled"
            )
