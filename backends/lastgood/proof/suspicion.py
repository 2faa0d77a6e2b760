"""Whether a snapshot's source looked wrong, by comparing its measures with those of the last good one."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

from lastgood.ledger.ledger import Ledger
from lastgood.ledger.manifest import Manifest
from lastgood.ledger.receipts import Restored
from lastgood.proof.measures import DatabaseMeasure, Measures
from lastgood.settings import Thresholds


class Reason(StrEnum):
    """As it stands in the clear-text record, so it names nothing."""

    NO_ROOT = "the root is missing"
    EMPTY_ROOT = "the root is empty"
    REQUIRED = "something required is missing"
    CORRUPT = "a database is corrupt"
    NO_HEADER = "a database has lost its header"
    FILES = "many files are gone"
    ROWS = "many rows are gone"
    SCHEDULE = "a schedule was emptied"
    SCHEMA = "a schema went backwards"
    ROLLED_BACK = "the host went back to an earlier state"
    UNRESOLVED = "an earlier loss is neither undone nor accepted"


#: No person's word makes such a snapshot fit to restore.
BEYOND_ACCEPTANCE = (Reason.NO_ROOT, Reason.CORRUPT, Reason.NO_HEADER)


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
    """The baseline is the last good snapshot, or the one that an operator has restored since."""
    standing = ledger.standing
    chain = {
        digest: one.record for digest, one in ledger.chain.sound.items() if before is None or one.link.seq < before
    }
    baseline = next((chain[digest] for digest in reversed(chain) if standing.is_good(digest)), None)
    since = baseline.seq if baseline else 0
    for signed in standing.of(Restored):
        if signed.event.after >= since and signed.event.snapshot in chain and signed.event.after < (before or 1 << 62):
            baseline, since = chain[signed.event.snapshot], signed.event.after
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
        elif self._modified is not None:
            for name, count in then.folders.items():
                if count >= self._limits.min_files and name not in self._names:
                    yield Reason.FILES, f"A folder in the root has lost all its {count:,} files"
        for name, before in then.databases.items():
            after, called = now.databases.get(name), self._names.get(name, "a database")
            if after is None and self._modified and name in self._modified:
                yield Reason.NO_HEADER, f"The database {called} has become unreadable as a database"
                continue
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
            is_old_copy = after.content != before.content and any(one and one.content == after.content for one in older)
            if is_old_copy or (after.counters < before.counters and after.schema == before.schema):
                yield Reason.ROLLED_BACK, f"An older copy has taken the place of {self._names.get(name, 'a database')}"
                return
        modified = self._modified or {}
        older_files = [name for name, second in then.recent.items() if modified.get(name, second) < second]
        nothing_newer = max(now.recent.values(), default=0) < max(then.recent.values(), default=0)
        # One old file among newer ones is someone putting a file back.
        if older_files and (nothing_newer or len(older_files) >= max(2, len(then.recent) / 2)):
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
