"""What a backup has to say about its source."""

import os
from collections.abc import Iterator
from pathlib import Path

from lastgood import stored, text
from lastgood.findings import Finding, Level
from lastgood.ledger.ledger import Ledger
from lastgood.opening import first_bytes
from lastgood.patterns import Matcher
from lastgood.proof.census import Census
from lastgood.proof.measures import Measures
from lastgood.proof.suspicion import Comparison, Past, Reason, Suspicion
from lastgood.settings import Agent
from lastgood.snapshots.tree import Kind, Note, Remark
from lastgood.snapshots.walking import AREA_IN_ROOT

_REMARKS = (
    (Remark.UNREADABLE, Level.WARNING, "Could not read, so not saved", "Give this user access, or exclude it."),
    (Remark.LEADS_OUT, Level.NOTE, "Saved as a link only, without what lies behind it", ""),
    (Remark.CHANGING, Level.NOTE, "Being written during the backup", ""),
    (Remark.VANISHED, Level.NOTE, "Gone before it could be read", ""),
    (Remark.SPECIAL, Level.NOTE, "Skipped, as a socket, pipe or device", ""),
)


class LastSigned(stored.Versioned, frozen=True, kw_only=True):
    """Saved before the record is stored. So a vault that is ahead of it shows that this host was put back."""

    seq: int
    credentials: tuple[str, ...] | None = None
    unknown_schemas: tuple[str, ...] = ()


def suspicions(
    agent: Agent, root: Path, census: Census | None, measures: Measures, notes: list[Note], past: Past
) -> list[Suspicion]:
    """`census` is None if the root is missing."""
    shown = text.printable(bytes(root))
    if census is None:
        return [Suspicion(Reason.NO_ROOT, f"The root {shown} is missing.")]
    if not census.files:
        return [Suspicion(Reason.EMPTY_ROOT, f"The root {shown} holds no file to back up.")]
    volatile = Matcher(agent.volatile)
    lasting = [note for note in notes if not volatile.file(note.path)]
    found = [
        Suspicion(Reason.CORRUPT, f"The database {_described(one)} is corrupt.")
        for one in lasting
        if one.remark is Remark.DAMAGED
    ]
    found += [
        Suspicion(Reason.LOCKED, f"The database {_described(one)} is not saved.")
        for one in lasting
        if one.remark is Remark.LOCKED
    ]
    found += [
        Suspicion(Reason.NO_HEADER, f"The database {text.printable(path)} has lost its header.")
        for path, entry in census.databases.items()
        if entry.kind is Kind.FILE
        and not volatile.file(path)
        and not any(note.path == path and note.remark is Remark.DAMAGED for note in notes)
        and _was_a_database(root, path)
    ]
    compared = Comparison(agent.suspect, census.names, census.modified).suspicions(past, measures)
    found = found or [one for one in compared if one.reason is Reason.NO_HEADER]
    # A database that cannot be read has no tables either. That is one fault, and not several.
    consequences = (Reason.NO_HEADER, Reason.ROWS, Reason.SCHEDULE, Reason.UNRESOLVED) if found else ()
    unmet = () if found else census.requirements.unmet
    found += [one for one in compared if one.reason not in consequences]
    return found + [Suspicion(Reason.REQUIRED, f"{name} is required, and missing.") for name in unmet]


def host_rollback(ledger: Ledger, signer: str, file: Path) -> list[Suspicion]:
    newest = ledger.chain.newest
    last = stored.load(file, LastSigned, "Delete that file.")
    if newest is None or newest.record.signer != signer or newest.link.seq <= (last.seq if last else 0):
        return []
    message = f"This host signed snapshot {newest.link.seq} and does not remember it: it was rolled back, or cloned."
    return [Suspicion(Reason.ROLLED_BACK, message)]


def restore_under_way(agent: Agent, root: Path) -> list[Suspicion]:
    if not any(path.exists() for path in (root / AREA_IN_ROOT, root.with_name(f"{root.name}.lastgood"))):
        return []
    from lastgood.recovery import marker
    from lastgood.recovery.stages import Step
    from lastgood.recovery.work_area import WorkArea

    restore = marker.read(WorkArea(agent).marker)
    # An upgrade takes a snapshot of its own, before it has changed anything.
    if restore is None or (restore.options.upgrade and restore.next_step is Step.RESTORE):
        return []
    return [Suspicion(Reason.RESTORING, f"A restore by {text.printable(restore.actor)} is unfinished.")]


def note_signed(file: Path, seq: int, credentials: tuple[str, ...], notes: list[Note]) -> list[Finding]:
    """Returns what is new since the last backup.

    `init` names the first credentials. A later file that only looks like one must not drop out unseen. A schema that
    the profile does not know is a warning once, and a note from then on.
    """
    last, found = stored.load(file, LastSigned, "Delete that file."), []
    if new := [path for path in credentials if last and last.credentials is not None and path not in last.credentials]:
        message = f"From now on left out, as credentials: {text.some(new, 20)}."
        found.append(Finding(Level.NOTE, message, "To save one after all, name it under 'include'.", "credential"))
    unknown = tuple(_described(note) for note in notes if note.remark is Remark.UNKNOWN_SCHEMA)
    hint = "Work that waits in what it does not know cannot be held. Upgrade lastgood, or add it under 'schemas'."
    for one in unknown:
        level = Level.NOTE if last and one in last.unknown_schemas else Level.WARNING
        found.append(Finding(level, f"Saved whole, but new to the profile: {one}.", hint, "unknown schema"))
    stored.save(file, LastSigned(seq=seq, credentials=credentials, unknown_schemas=unknown))
    return found


def source_findings(agent: Agent, seq: int, found: list[Suspicion], notes: list[Note]) -> Iterator[Finding]:
    hint = (
        f"Snapshot {seq} is kept as evidence, and is not last-good. Run 'lastgood restore {agent.name}', or if the "
        f"change was meant: lastgood accept {agent.name} {seq} --note WHY"
    )
    for suspicion in found:
        yield Finding(Level.WARNING, suspicion.message, hint if suspicion is found[-1] else "", "suspect")
    for remark, level, words, advice in _REMARKS:
        if paths := [_described(note) for note in notes if note.remark is remark]:
            yield Finding(level, f"{words}: {text.some(paths, 20)}.", advice, remark.value)


def _was_a_database(root: Path, path: bytes) -> bool:
    """Other programs name their files .db too, so it must be blank, or show SQLite's first page."""
    try:
        start = first_bytes(root / os.fsdecode(path), 65536)
    except OSError:
        return False
    return start[:100] == bytes(100) or (start[100:101] in (b"\x05", b"\x0d") and b"CREATE " in start)


def _described(note: Note) -> str:
    return text.printable(note.path) + (f" ({text.printable(note.detail)})" if note.detail else "")
