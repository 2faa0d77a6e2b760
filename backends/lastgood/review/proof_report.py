"""The report on a drill or a period. It is a function of its evidence, so anyone can write it again and compare."""

import base64
import itertools
import re
import statistics
import zlib
from collections.abc import Sequence
from datetime import datetime, timedelta

import msgspec

from lastgood import __version__
from lastgood.base import text, versioned_json
from lastgood.base.findings import Finding, Level
from lastgood.errors import Damaged
from lastgood.format.receipts import Confirmed, Drill, DrillVerdict, Override, Rehearsal, Reviewed
from lastgood.ledger.ledger import Ledger
from lastgood.ledger.receipt_index import Signed
from lastgood.ledger.signed_log import Health
from lastgood.review import report_document
from lastgood.review.evidence import Evidence
from lastgood.review.report_document import Document, ReportSection

_ENCLOSURE = re.compile(r"<!-- lastgood evidence\n([A-Za-z0-9+/=\s]*)-->")
_MAX_EVIDENCE_BYTES = 1 << 30
_ASK_AGAIN = "Ask for the report again."


class Figures(msgspec.Struct, frozen=True, kw_only=True):
    snapshots: int
    drills: int
    drills_passed: int
    #: From the first pack fetched to the last file on disk, in the slowest drill that passed.
    restore_seconds: float | None
    #: The longest stretch without a new good snapshot.
    most_data_lost_seconds: float | None


class _Json(msgspec.Struct, frozen=True):
    figures: Figures
    document: Document
    evidence: Evidence


def render(evidence: Evidence, form: str) -> str:
    figures, document = _Writer(evidence).write()
    if form == "json":
        return msgspec.json.format(msgspec.json.encode(_Json(figures, document, evidence))).decode() + "\n"
    page = report_document.as_html(document) if form == "html" else report_document.as_markdown(document)
    enclosed = base64.encodebytes(zlib.compress(msgspec.json.encode(evidence))).decode()
    return f"{page}\n<!-- lastgood evidence\n{enclosed}-->\n"


def verify(report: str, owner: str | None) -> tuple[str, list[Finding]]:
    """Returns a line that says what was checked, and what is wrong."""
    evidence, form = _evidence_in(report)
    if owner and owner != evidence.owner:
        raise Damaged(f"The report starts at the owner's key {evidence.owner}, and not at yours.", _ASK_AGAIN)
    ledger = evidence.ledger()
    links = [link for log in ledger.logs for link in log.links]
    stated = {finding.code for finding in evidence.findings}
    findings = [
        finding for finding in ledger.findings() if finding.level is not Level.NOTE and finding.code not in stated
    ]
    if len(links) < len(evidence.records) or any(link.health is Health.INVALID for link in links):
        findings.insert(0, Finding(Level.DAMAGE, "A record in the report is not validly signed.", _ASK_AGAIN))
    if evidence.release != __version__:
        message = f"Release {evidence.release} wrote this report, so its text cannot be compared with its records."
        findings.append(Finding(Level.DAMAGE, message, "Verify it with that release."))
    elif _visible(render(evidence, form)) != _visible(report):
        findings.append(Finding(Level.DAMAGE, "The report's text does not follow from its records.", _ASK_AGAIN))
    if owner is None:
        message = f"Anyone can make a report under a key of their own. This one starts at {evidence.owner}."
        findings.append(Finding(Level.WARNING, message, "Give the key that you trust with --owner."))
    return f"{evidence.agent}: checked the signatures of {text.count(len(links), 'record')}.", findings


def _visible(report: str) -> list[str]:
    return _ENCLOSURE.sub("", report, 1).split()


def _evidence_in(report: str) -> tuple[Evidence, str]:
    try:
        if enclosure := _ENCLOSURE.search(report):
            data = zlib.decompressobj().decompress(base64.b64decode(enclosure[1]), _MAX_EVIDENCE_BYTES)
            form = "html" if report.lstrip().startswith("<") else "md"
        else:
            data, form = bytes(msgspec.json.decode(report, type=dict[str, msgspec.Raw])["evidence"]), "json"
    except (ValueError, KeyError, zlib.error, msgspec.DecodeError):
        raise Damaged("That file is not a whole lastgood report.", "Give the file as it was written.") from None
    return versioned_json.decode(data, Evidence, "The report's evidence", _ASK_AGAIN), form


class _Writer:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._ledger: Ledger = evidence.ledger()
        self._standing = self._ledger.receipt_index
        drills = self._standing.of(Drill)
        self._drills = [
            one
            for one in drills
            if one.digest == evidence.drill or (not evidence.drill and self._within(one.receipt.time))
        ]
        self._snapshots = {
            digest: sound.record
            for digest, sound in self._ledger.chain.sound.items()
            if (
                digest == self._drills[0].event.snapshot
                if evidence.drill and self._drills
                else self._within(sound.record.time)
            )
        }

    def write(self) -> tuple[Figures, Document]:
        evidence = self._evidence
        passed = [one.event for one in self._drills if one.event.verdict is DrillVerdict.PASSED]
        exposure = self._exposure()
        figures = Figures(
            snapshots=len(self._snapshots),
            drills=len(self._drills),
            drills_passed=len(passed),
            restore_seconds=max((drill.restore_seconds for drill in passed), default=None),
            most_data_lost_seconds=(exposure[1] - exposure[0]).total_seconds() if exposure else None,
        )
        period = f"{text.stamp(evidence.since)} to {text.stamp(evidence.until)}"
        subject = f"the drill of snapshot {self._drills[0].event.seq}" if evidence.drill and self._drills else period
        sections = (
            self._objective(figures),
            *self._evidence_sections(),
            ReportSection(title="Findings", points=self._findings() or ("None.",)),
            ReportSection(title="Measured restore time", points=(*_restore_time(passed), *self._rehearsals())),
            ReportSection(title="The most data that could have been lost", points=(_exposure_words(exposure),)),
            ReportSection(title="Not covered", points=self._not_covered()),
            ReportSection(title="Checking this report", points=self._how_to_check()),
        )
        return figures, Document(title=f"Backup report for {evidence.agent}: {subject}", sections=sections)

    def _within(self, moment: datetime) -> bool:
        return self._evidence.since <= moment <= self._evidence.until

    def _exposure(self) -> tuple[datetime, datetime] | None:
        evidence, chain = self._evidence, self._ledger.chain.sound
        good = sorted(
            one.record.time
            for digest, one in chain.items()
            if self._standing.is_good(digest) and one.link.seq not in evidence.damaged
        )
        if evidence.drill:
            return next(((one.time, self._drills[0].receipt.time) for one in self._snapshots.values()), None)
        moments = [
            *[moment for moment in good if moment < evidence.since][-1:],
            *filter(self._within, good),
            evidence.until,
        ]
        return max(itertools.pairwise(moments), key=lambda pair: pair[1] - pair[0], default=None)

    def _objective(self, figures: Figures) -> ReportSection:
        hours, lost = self._evidence.objectives.backup_hours, figures.most_data_lost_seconds
        damaged = sum(one.seq in self._evidence.damaged for one in self._snapshots.values())
        restorable = "met" if 0 < figures.drills_passed == figures.drills and not damaged else "NOT met"
        drills = f"{figures.drills_passed:,} of {text.count(figures.drills, 'drill')} passed"
        drills += f", and {text.count(damaged, 'snapshot')} damaged now" * bool(damaged)
        points = [f"Backups restore, and read back whole: {restorable} ({drills})."]
        if not self._evidence.drill:
            fresh = "met" if lost is not None and lost <= hours * 3600 else "NOT met"
            points.append(f"No more than {hours:g} hours of work is ever at risk: {fresh}.")
        return ReportSection(title="Objective", points=tuple(points))

    def _evidence_sections(self) -> list[ReportSection]:
        def state(digest: str) -> str:
            if self._standing.is_condemned(digest) or self._snapshots[digest].seq in self._evidence.damaged:
                return "damaged"
            return (
                "suspect"
                if self._standing.is_suspect(digest)
                else "proven"
                if self._standing.is_proven(digest)
                else "unproven"
            )

        snapshots = [
            (
                str(one.seq),
                text.stamp(one.time),
                state(digest),
                f"{one.totals.files:,}",
                text.size(one.totals.bytes),
                digest[:16],
            )
            for digest, one in self._snapshots.items()
        ]
        sections = [
            _table("Evidence: snapshots", ("Snapshot", "Taken", "State", "Files", "Size", "Record"), snapshots),
            _table(
                "Evidence: drills",
                ("Snapshot", "Drilled", "Verdict", "Read", "From", "By"),
                [*map(_drill_row, self._drills)],
            ),
        ]
        for drill in self._drills[-1:]:
            checks = [(check.name, check.verdict, check.summary) for check in drill.event.checks]
            sections.append(
                _table(
                    f"Evidence: the drill of {text.stamp(drill.receipt.time)}", ("Check", "Verdict", "Found"), checks
                )
            )
        return sections

    def _rehearsals(self) -> list[str]:
        return [
            f"The rehearsal of snapshot {one.event.seq} on {text.stamp(one.receipt.time)} "
            + (f"had a working agent after {one.event.seconds:.1f} s." if one.event.passed else "FAILED.")
            for one in self._standing.of(Rehearsal)
            if self._within(one.receipt.time)
        ]

    def _findings(self) -> tuple[str, ...]:
        return (
            *(
                f"Snapshot {one.seq} looked wrong: {'; '.join(one.suspect)}."
                + (f" Accepted {acceptance.remark}" if (acceptance := self._standing.acceptance(digest)) else "")
                for digest, one in self._snapshots.items()
                if one.suspect
            ),
            *(
                f"Snapshot {self._snapshots[digest].seq} was {verb} {signed.remark}"
                for verb, marks in (("marked bad", self._standing.marked_bad), ("rejected", self._standing.rejected))
                for digest, signed in marks.items()
                if digest in self._snapshots
            ),
            *(
                f"The drill of snapshot {drill.event.seq}, {check.name}: {check.verdict}, {check.summary}."
                for drill in self._drills
                for check in drill.event.checks
                if check.verdict is not DrillVerdict.PASSED
            ),
            *(
                f"Override ({one.event.what}) {one.remark}"
                for one in self._standing.of(Override)
                if self._within(one.receipt.time)
            ),
            *(
                f"The {one.event.by} confirmed a briefing, as recorded {one.remark}"
                for one in self._standing.of(Confirmed)
                if self._within(one.receipt.time)
            ),
            *(
                f"Weekly review {one.remark} "
                + " ".join(str(answer) for answer in one.event.answers if answer.answer != "yes")
                for one in self._standing.of(Reviewed)
                if self._within(one.receipt.time)
            ),
            *(f"When this report was written ({finding.level}): {finding}" for finding in self._evidence.findings),
        )

    def _not_covered(self) -> tuple[str, ...]:
        untried = [str(one.seq) for digest, one in self._snapshots.items() if digest not in self._standing.drills]
        unreadable = [str(one.seq) for one in self._snapshots.values() if one.totals.unreadable]
        return (
            *([f"No drill has restored snapshot {text.some(untried, 20)}."] if untried else []),
            *([f"Some files could not be read for snapshot {text.some(unreadable, 20)}."] if unreadable else []),
            "Credential files and excluded paths are in no backup.",
            "A drill never starts the agent. Only a rehearsal measures the time until it answers.",
            "A state that was already wrong, yet looked normal, restores perfectly.",
        )

    def _how_to_check(self) -> tuple[str, ...]:
        return (
            f"This file encloses {text.count(len(self._evidence.records), 'signed record')}. With public keys alone, "
            "'lastgood verify-report FILE --owner KEY' checks them, and that this text follows from them.",
            f"The owner's key is given as {self._evidence.owner}. Compare it with one that you got elsewhere.",
            "The objective's limit, the period, and the findings at the time of writing are not signed.",
        )


def _table(title: str, headings: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> ReportSection:
    return (
        ReportSection(title=title, table=(headings, *rows)) if rows else ReportSection(title=title, points=("None.",))
    )


def _drill_row(signed: Signed[Drill]) -> tuple[str, ...]:
    drill = signed.event
    read = f"{text.count(drill.files, 'file')}, {text.count(drill.tables, 'table')}, {text.count(drill.rows, 'row')}"
    return str(drill.seq), text.stamp(signed.receipt.time), drill.verdict, read, ", ".join(drill.vaults), signed.by


def _restore_time(passed: list[Drill]) -> tuple[str, ...]:
    if not passed:
        return ("Not measured: no drill passed.",)
    slowest = max(passed, key=lambda drill: drill.restore_seconds)
    median = statistics.median(drill.restore_seconds for drill in passed)
    return (
        f"{slowest.restore_seconds:.1f} s to fetch, decrypt and write {text.size(slowest.bytes)}, and "
        f"{slowest.seconds:.1f} s with all checks"
        + (f", in the slowest of {len(passed):,} drills. The median was {median:.1f} s." if passed[1:] else "."),
    )


def _exposure_words(exposure: tuple[datetime, datetime] | None) -> str:
    if exposure is None:
        return "Everything: there was no good snapshot."
    lost: timedelta = exposure[1] - exposure[0]
    return f"{text.span(lost)} of work: that from {text.stamp(exposure[0])} to {text.stamp(exposure[1])}."
