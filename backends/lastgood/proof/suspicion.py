"""Whether a snapshot's source looked wrong, by comparing its measures with those of the last good one."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

from lastgood import text
from lastgood.ledger.ledger import Ledger
from lastgood.ledger.manifest import Manifest
from lastgood.ledger.receipts import Restored
from lastgood.proof.measures import DatabaseMeasure, Measures
from lastgood.settings import Thresholds

#: Files shrink in ordinary life, so only a collapse counts.
_BYTES_LEFT = 0.1
_LEAST_BYTES = 10_000


class Reason(StrEnum):
    """As it stands in the clear-text record, so it names nothing."""

    NO_ROOT = "the root is missing"
    EMPTY_ROOT = "the root is empty"
    REQUIRED = "something required is missing"
    CORRUPT = "a database is corrupt"
    LOCKED = "a database could not be read"
    NO_HEADER = "a database has lost its header"
    FILES = "many files are gone"
    ROWS = "many rows are gone"
    SCHEDULE = "a schedule was emptied"
    SCHEMA = "a schema went backwards"
    ROLLED_BACK = "the host went back to an earlier state"
    RESTORING = "a restore was under way"
    UNRESOLVED = "an earlier loss is neither undone nor accepted"


#: No person's word makes such a snapshot fit to restore.
BEYOND_ACCEPTANCE = (Reason.NO_ROOT, Reason.CORRUPT, Reason.NO_HEADER, Reason.RESTORING)


class Suspicion(NamedTuple):
    reason: Reason
    #: In full, with names.
    message: str


class Past(NamedTuple):
    """What a new snapshot is compared with."""

    baseline: Manifest | None
    earlier: list[Manifest]
    #: The suspect snapshots since the baseline.
    unresolved: list[Manifest]


def past_of(ledger: Ledger, before: int | None = None) -> Past:
    """The baseline is the last snapshot that looked sound, or such a one that an operator has restored since.

    A failed drill does not count here: if it did, a state with one lasting flaw would have no baseline at all.
    """
    standing = ledger.standing
    chain = {
        digest: one.record for digest, one in ledger.chain.sound.items() if before is None or one.link.seq < before
    }
    sound = [digest for digest in chain if not (standing.is_suspect(digest) or digest in standing.superseded)]
    baseline = chain[sound[-1]] if sound else None
    since = baseline.seq if baseline else 0
    for signed in standing.of(Restored):
        if signed.event.after >= since and signed.event.snapshot in sound and signed.event.after < (before or 1 << 62):
            baseline, since = None if signed.event.migrated else chain[signed.event.snapshot], signed.event.after
    return Past(
        baseline,
        [manifest for manifest in chain.values() if baseline and manifest.seq < baseline.seq],
        [manifest for digest, manifest in chain.items() if manifest.seq > since and standing.is_suspect(digest)],
    )


class Comparison:
    def __init__(self, thresholds: Thresholds, names: Mapping[str, str], modified: Mapping[str, int] | None) -> None:
        """`names` and `modified` are known on the host alone."""
        self._limits = thresholds
        self._names = names
        self._modified = modified

    def suspicions(self, past: Past, now: Measures) -> list[Suspicion]:
        if past.baseline is None:
            return []
        then, since = past.baseline.measures, f"snapshot {past.baseline.seq}"
        found = [
            Suspicion(reason, f"{words} since {since}.")
            for reason, words in (*self._losses(then, now), *self._rollbacks(past, then, now))
        ]
        if not found and (first := next((one for one in past.unresolved if not self._is_undone(then, one, now)), None)):
            message = f"The change that made snapshot {first.seq} suspect ({first.suspect[0]}) has not been undone."
            found.append(Suspicion(Reason.UNRESOLVED, message))
        return found

    def _is_large_loss(self, then: int, now: int, least: int) -> bool:
        return then >= least and now < then and then - now >= self._limits.loss * then

    def _losses(self, then: Measures, now: Measures) -> Iterator[tuple[Reason, str]]:
        if self._is_large_loss(then.files, now.files, self._limits.min_files):
            yield Reason.FILES, f"The files fell from {then.files:,} to {now.files:,}"
        elif then.files and not now.files:
            yield Reason.FILES, "Every file that is not volatile has gone"
        elif then.bytes >= _LEAST_BYTES and now.bytes <= then.bytes * _BYTES_LEFT:
            yield Reason.FILES, f"The files' content fell from {text.size(then.bytes)} to {text.size(now.bytes)}"
        elif self._modified is not None:
            for name, count in then.folders.items():
                # A folder that was renamed leaves the total as it was.
                if count >= self._limits.min_files and name not in self._names and then.files - now.files > count / 2:
                    yield Reason.FILES, f"A folder in the root has lost all its {count:,} files"
        for name, before in then.databases.items():
            after, called = now.databases.get(name), self._names.get(name, "a database")
            if after is None and self._modified and name in self._modified:
                yield Reason.NO_HEADER, f"The database {called} has become unreadable as a database"
                continue
            rows_in_all = sum(table.rows for table in before.tables.values())
            if after is None and rows_in_all and (rows_in_all >= self._limits.min_rows or not now.databases):
                yield Reason.ROWS, f"A database with {text.count(rows_in_all, 'row')} has gone"
                continue
            for index, texts in before.searchable.items():
                # With more rows than any table, it cannot have been derived from one.
                is_record = texts > max((table.rows for table in before.tables.values()), default=0)
                left = after.searchable.get(index, texts) if after else 0
                if is_record and self._is_large_loss(texts, left, self._limits.min_rows):
                    yield (
                        Reason.ROWS,
                        f"The table {self._names.get(index, 'of a search index')} fell from {texts:,} rows to {left:,}",
                    )
            for table in self._lost_tables(before, after):
                rows = after.tables[table].rows if after and table in after.tables else 0
                where = f"The table {self._names[table]}" if table in self._names else f"A table of {called}"
                yield Reason.ROWS, f"{where} fell from {before.tables[table].rows:,} rows to {rows:,}"
            if after and (after.version, after.columns) < (before.version, before.columns):
                how = (
                    f"from version {before.version} to {after.version}"
                    if after.version < before.version
                    else "by some columns"
                )
                yield Reason.SCHEMA, f"The schema of {called} went back {how}"
        for name, jobs in then.schedules.items():
            if jobs >= self._limits.min_jobs and not now.schedules.get(name):
                which = f"The schedule {self._names[name]}" if name in self._names else "A schedule"
                yield Reason.SCHEDULE, f"{which} went from {jobs:,} entries to none"

    def _lost_tables(self, before: DatabaseMeasure, after: DatabaseMeasure | None) -> list[str]:
        rows = {name: table.rows for name, table in after.tables.items()} if after else {}
        least = self._limits.min_rows
        return [
            name for name, table in before.tables.items() if self._is_large_loss(table.rows, rows.get(name, 0), least)
        ]

    def _rollbacks(self, past: Past, then: Measures, now: Measures) -> Iterator[tuple[Reason, str]]:
        for name in then.databases.keys() & now.databases.keys():
            before, after = then.databases[name], now.databases[name]
            older = (one.measures.databases.get(name) for one in past.earlier)
            # The same bytes alone prove nothing: a queue that was drained and vacuumed gives those too.
            has_shrunk = sum(one.rows for one in after.tables.values()) < sum(
                one.rows for one in before.tables.values()
            )
            is_old_copy = has_shrunk and any(one and one.content == after.content for one in older)
            if is_old_copy or (after.counters < before.counters and after.schema == before.schema):
                yield Reason.ROLLED_BACK, f"An older copy has taken the place of {self._names.get(name, 'a database')}"
                return
        modified = self._modified or {}
        older_files = [name for name, second in then.recent.items() if modified.get(name, second) < second]
        nothing_newer = max(now.recent.values(), default=0) < max(then.recent.values(), default=0)
        # One older file is someone putting a file back.
        weight = len(older_files) + sum(name in then.databases for name in older_files)
        if weight >= 2 and (nothing_newer or len(older_files) >= max(2, len(then.recent) / 2)):
            yield (
                Reason.ROLLED_BACK,
                f"The files changed last, such as {self._names[older_files[0]]}, have become older",
            )

    def _is_undone(self, then: Measures, suspect: Manifest, now: Measures) -> bool:
        """Growing back to the old size is not enough. The old rows and files themselves must be there."""
        if Reason.ROLLED_BACK in suspect.suspect:
            return False
        for name, before in then.databases.items():
            for table in self._lost_tables(before, suspect.measures.databases.get(name)):
                after = now.databases[name].tables.get(table) if name in now.databases else None
                if after is None or after.anchor != before.tables[table].anchor:
                    return False
        if self._modified is not None and {Reason.NO_ROOT, Reason.EMPTY_ROOT, Reason.FILES} & {*suspect.suspect}:
            return 2 * sum(name in self._modified for name in then.recent) > len(then.recent) or not then.recent
        return True
