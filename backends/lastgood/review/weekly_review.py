"""The weekly review: the week, a drill picked at random, a sample of its files, and seven questions."""

import random
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import pairwise

import msgspec

from lastgood.base import text
from lastgood.base.findings import Level
from lastgood.base.progress import Progress
from lastgood.browse import contents
from lastgood.browse.sides import Saved
from lastgood.errors import LastgoodError, Refused
from lastgood.format.receipts import Answer, Drill, DrillVerdict, Override, Rehearsal, Restored, Reviewed
from lastgood.format.tree import Kind
from lastgood.ledger.history import History, Snapshot, State
from lastgood.live.restore_scope import RestoreScope, ScopeMatcher
from lastgood.live.restore_terms import Layer
from lastgood.pending import held_items
from lastgood.quarantine import agents_own, inspection, quarantine_store
from lastgood.session.access import Access
from lastgood.state.kinds.queue_items import Fate, name_of, tally

QUESTIONS = (
    "Can we name the source of record for conversations, schedules and configuration?",
    "Does a backup restore into a working instance?",
    "Are failed migrations and malformed state kept outside the active store?",
    "Can an interrupted publication be found and rolled back?",
    "Are queues and jobs held until the state is validated?",
    "Can the indexes be rebuilt from the records?",
    "Has a controlled restore been tested?",
)
ANSWERS = YES, PARTLY, NO, UNKNOWN = "yes", "partly", "no", "unknown"
_WEEK = timedelta(days=7)
#: A rehearsal or a restore that is older says little about today's agent.
_STILL_TELLING = timedelta(days=90)
_SAMPLED_FILES, _SAMPLED_LINES = 5, 8


class Sample(msgspec.Struct, frozen=True):
    path: str
    lines: list[str]


class Question(msgspec.Struct, kw_only=True):
    question: str
    #: What the evidence suggests, and what the reviewer says.
    suggested: str
    answer: str
    #: It goes into the vault as clear text, so it names no file. `details` may.
    evidence: str
    details: list[str] = []
    note: str = ""


class Review(msgspec.Struct, kw_only=True):
    agent: str
    week: list[str]
    #: The snapshot that was drilled, how that went, and the receipt.
    seq: int
    drill: str
    drill_receipt: str
    samples: list[Sample]
    questions: list[Question]
    signed: datetime | None = None

    def receipt(self) -> Reviewed:
        answers = (
            Answer(q.question, q.suggested, q.answer, q.evidence, text.printable(q.note)) for q in self.questions
        )
        return Reviewed(seq=self.seq, drill=self.drill_receipt, answers=tuple(answers))


def pick_at_random(history: History) -> Snapshot:
    if not (good := [snapshot for snapshot in history.snapshots if snapshot.is_good]):
        raise Refused(f"'{history.agent}' has no good snapshot to review.", f"Run 'lastgood backup {history.agent}'.")
    return random.SystemRandom().choice(good)


class Reviewer:
    """It looks after the drill, so that the drill is among the evidence."""

    def __init__(self, access: Access, drilled: Snapshot, progress: Progress) -> None:
        self._access = access
        self._agent = access.agent
        self._history = access.history()
        self._standing = access.ledger.receipt_index
        self._drilled = drilled
        self._drill = [one for one in self._standing.of(Drill) if one.event.snapshot == drilled.digest][-1]
        self._progress = progress
        self._host_problem = ""
        try:
            with access.connect_read_only() as host:
                self._entries = host.ask(quarantine_store.list_entries, self._agent)
                self._its_own = host.ask(agents_own.list_entries, self._agent)
                self._held = [
                    one for one in host.ask(held_items.list_items, self._agent, None) if one.fate is Fate.HELD
                ]
                self._half_published = [*map(text.printable, host.ask(inspection.half_published, self._agent))]
        except LastgoodError as error:
            self._host_problem = error.message

    def review(self, drill: str) -> Review:
        findings = (self._record(), self._works(), self._kept_out(), self._publication(), self._holding())
        questions = [
            Question(question=question, suggested=answer, answer=answer, evidence=evidence, details=details)
            for question, (answer, evidence, details) in zip(
                QUESTIONS, (*findings, self._indexes(), self._tested()), strict=True
            )
        ]
        return Review(
            agent=self._agent.name,
            week=list(self._week()),
            seq=self._drilled.seq,
            drill=drill,
            drill_receipt=self._drill.digest,
            samples=list(self._samples()) if self._drill.event.verdict is DrillVerdict.PASSED else [],
            questions=questions,
        )

    def _week(self) -> Iterator[str]:
        now, snapshots = text.now(), self._history.snapshots
        taken = [(one.time, one) for one in snapshots if one.time and one.time > now - _WEEK]
        states = Counter(one.state for _, one in taken)
        yield f"Backups: {', '.join(f'{count} {state}' for state, count in states.items()) or 'none'}."
        first = next((one.time for one in snapshots if one.time), now)
        good = [moment for moment, one in taken if one.is_good or one.state is State.EXPIRED]
        moments, allowed = (
            [max(first, now - _WEEK), *sorted(good), now],
            timedelta(hours=self._agent.check.backup_hours),
        )
        gaps = [f"{text.span(b - a)} from {text.stamp(a)}" for a, b in pairwise(moments) if b - a > allowed]
        yield f"Misses: no good backup for {text.some(gaps)}." if gaps else "Misses: none."
        drills = Counter(one.event.verdict for one in self._standing.of(Drill) if one.receipt.time > now - _WEEK)
        yield f"Drills: {', '.join(f'{count} {verdict}' for verdict, count in drills.items())}."
        yield from (f"Override {one.remark}" for one in self._standing.of(Override) if one.receipt.time > now - _WEEK)
        yield from (f"Vault: {one.message}" for one in self._history.findings if one.level is not Level.NOTE)
        if self._host_problem:
            yield f"Quarantine and held work are not known. {self._host_problem}"
            return
        entries = [*self._entries, *self._its_own]
        new = sum(entry.time > now - _WEEK for entry in entries)
        yield f"Quarantine: {text.count(len(entries), 'entry', 'entries')}, {new:,} of them from this week."
        yield f"Held work that waits for a decision: {tally(self._held) or 'none'}."

    def _samples(self) -> Iterator[Sample]:
        saved = Saved(self._access, self._drilled.selector, self._progress)
        paths = [path for path, entry in saved.entries.items() if entry.kind is Kind.FILE and entry.content.size]
        for path in sorted(random.SystemRandom().sample(paths, min(_SAMPLED_FILES, len(paths)))):
            with saved.copy_of(path) as copy:
                yield Sample(text.printable(path), [*map(text.printable, contents.text_of(copy)[:_SAMPLED_LINES])])

    def _record(self) -> tuple[str, str, list[str]]:
        wanted = {layer: list[str]() for layer in (Layer.CONVERSATIONS, Layer.SCHEDULES, Layer.CONFIGURATION)}
        try:
            entries = Saved(self._access, "last-good", self._progress).entries
        except LastgoodError:
            return UNKNOWN, "The last good snapshot cannot be opened.", []
        sorter = ScopeMatcher(self._agent, RestoreScope())
        for path, entry in entries.items():
            for layer in sorter.layers_of(path, entry) & wanted.keys() if entry.has_bytes else ():
                wanted[layer].append(text.printable(path))
        evidence = "; ".join(f"{layer} in {text.count(len(paths), 'file')}" for layer, paths in wanted.items())
        details = [
            f"{layer.capitalize()}: {text.some(paths) or 'name it in the settings'}" for layer, paths in wanted.items()
        ]
        answer = YES if all(wanted.values()) else PARTLY if any(wanted.values()) else NO
        return answer, f"The last good snapshot has {evidence}.", details

    def _recent(self, moment: datetime) -> bool:
        return text.now() - moment < _STILL_TELLING

    def _works(self) -> tuple[str, str, list[str]]:
        drill, hint = self._drill.event, [f"To start the agent on a snapshot: lastgood rehearse {self._agent.name}"]
        if drill.verdict is not DrillVerdict.PASSED:
            return (
                NO if drill.verdict is DrillVerdict.FAILED else UNKNOWN,
                f"The drill of snapshot {drill.seq}: {drill.verdict}.",
                [],
            )
        read = f"Snapshot {drill.seq} restored in {drill.restore_seconds:.1f} s, with {text.count(drill.rows, 'row')}."
        for one in [one for one in self._standing.of(Rehearsal) if self._recent(one.receipt.time)][-1:]:
            how = f"had a working agent after {one.event.seconds:.1f} s" if one.event.passed else "failed"
            return YES if one.event.passed else NO, f"{read} A rehearsal {text.age(one.receipt.time)} {how}.", []
        return PARTLY, f"{read} No rehearsal has started the agent in {_STILL_TELLING.days} days.", hint

    def _kept_out(self) -> tuple[str, str, list[str]]:
        if self._host_problem:
            return UNKNOWN, "The host could not be asked.", []
        refused = [one for one in self._entries if one.cause.startswith("failed")]
        evidence = (
            f"Quarantine, which the agent does not read, holds {text.count(len(refused), 'refused state')}. "
            f"The agent has set aside {text.count(len(self._its_own), 'item')} within its own store."
        )
        return PARTLY if self._its_own else YES, evidence, [one.reason for one in (*refused, *self._its_own)]

    def _publication(self) -> tuple[str, str, list[str]]:
        if self._host_problem:
            return UNKNOWN, "The host could not be asked.", []
        found = self._half_published
        evidence = f"A search of the live state finds {text.count(len(found), 'half-published file')}."
        hint = [f"To roll them back: lastgood quarantine sweep {self._agent.name} --move"] * bool(found)
        return PARTLY if found else YES, evidence, [*found[:20], *hint]

    def _holding(self) -> tuple[str, str, list[str]]:
        agent = self._agent
        queues, can_hold = [one for one in agent.queues if not one.only_list], bool(agent.commands.hold_schedules)
        evidence = (
            f"A restore sets aside the work in {text.count(len(queues), 'queue')}, and "
            f"{'holds the schedules until reopen' if can_hold else 'has no command to hold the schedules'}."
        )
        answer = YES if queues and can_hold else PARTLY if agent.queues or can_hold else NO
        return answer, evidence, [*map(name_of, agent.queues)] or ["Name them under 'queues' in the settings."]

    def _indexes(self) -> tuple[str, str, list[str]]:
        for check in (check for check in self._drill.event.checks if "index" in check.name):
            answer = {DrillVerdict.PASSED: YES, DrillVerdict.FAILED: NO}.get(check.verdict, UNKNOWN)
            is_lacking = "beyond" in check.summary or "unchecked" in check.summary
            return PARTLY if is_lacking and answer == YES else answer, f"In the drill: {check.summary}.", []
        return UNKNOWN, "The drill did not get as far as the indexes.", []

    def _tested(self) -> tuple[str, str, list[str]]:
        for one in [one for one in self._standing.of(Restored) if self._recent(one.receipt.time)][-1:]:
            return YES, f"{one.by} put a snapshot in place {text.age(one.receipt.time)}.", []
        is_rehearsed = any(one.event.passed and self._recent(one.receipt.time) for one in self._standing.of(Rehearsal))
        evidence = f"No restore is on record for {_STILL_TELLING.days} days{', but a rehearsal is' * is_rehearsed}."
        return PARTLY if is_rehearsed else NO, evidence, ["Back up, then restore that snapshot at a quiet time."]
