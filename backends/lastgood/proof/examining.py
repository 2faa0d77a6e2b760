"""Reading all of a snapshot that has been written out. The drill and the restore's `validate` both use it."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

import apsw
import msgspec

from lastgood import page_cache, stored, text
from lastgood.patterns import Matcher
from lastgood.progress import Progress, Tick, counter
from lastgood.proof import indexes, parsing, requirements
from lastgood.proof.indexes import IndexReport
from lastgood.settings import Agent
from lastgood.snapshots import databases, files
from lastgood.snapshots.blocks import Content
from lastgood.snapshots.tree import DatabaseFacts, Entry, Kind, Note, Placed, Remark


class Contents(stored.Versioned, frozen=True, kw_only=True):
    """What a snapshot says that it holds."""

    seq: int
    entries: list[Placed]
    notes: tuple[Note, ...]
    block_key: bytes

    @property
    def files(self) -> dict[bytes, Entry]:
        return {placed.path: placed.entry for placed in self.entries if placed.entry.has_bytes}


class Examination(msgspec.Struct, kw_only=True):
    hashed: int = 0
    #: Files that differ from the snapshot. The disk that they were written to is at fault, not the snapshot.
    altered: list[str] = []
    unmet: list[str] = []
    #: For each sound database: its tables and its rows.
    databases: dict[str, tuple[int, int]] = {}
    #: What is wrong with each of the others.
    corrupt: dict[str, str] = {}
    broken_references: list[str] = []
    #: What `record_checks` found.
    invalid: list[str] = []
    parsed: int = 0
    #: Files that do not parse: those that are required, those that `must_parse` names, and the rest.
    unparsed_required: list[str] = []
    unparsed_strict: list[str] = []
    unparsed_other: list[str] = []


def examine(
    top: Path,
    contents: Contents,
    agent: Agent,
    progress: Progress,
    *,
    as_written: bool = True,
    if_sound: Callable[[bytes], None] = lambda path: None,
) -> Examination:
    """Changes nothing, and hands each sound database on to `if_sound`.

    Without `as_written`, the files have since been edited on purpose.
    """
    held = contents.files
    result = Examination(hashed=len(held) * as_written, unmet=requirements.unmet(agent.required, held))
    # An earlier attempt may have cleared a lock, or set a queued file aside.
    held = held if as_written else {path: entry for path, entry in held.items() if (top / os.fsdecode(path)).exists()}
    tolerated, volatile = Matcher(agent.tolerate), Matcher(agent.volatile)
    known = {note.path: note.detail for note in contents.notes if note.remark is Remark.DAMAGED and note.path in held}
    for path in filterfalse(volatile.file, known):
        result.corrupt[text.printable(path)] = corruption(text.printable(path), text.printable(known[path]))
    reading = _ReadingBack(top, held, contents.block_key, progress)
    read_back = reading.intact if as_written else iter

    def examine_database(path: bytes) -> None:
        file = top / os.fsdecode(path)
        _examine_database(file, path, held[path].database if as_written else None, tolerated, result)
        if text.printable(path) in result.databases:
            result.invalid += () if tolerated.file(path) else _failed_checks(file, path, agent)
            if_sound(path)

    # All come first, since one may be a second name of another, which `if_sound` could edit.
    to_examine = [
        path
        for path in read_back([path for path, entry in held.items() if entry.kind is Kind.DATABASE])
        if path not in known and (held[path].database or not volatile.file(path))
    ]
    # SQLite needs no GIL, so it has a core to itself while the files are read.
    thread = ThreadPoolExecutor(1)
    try:
        examined = {path: thread.submit(examine_database, path) for path in to_examine}
        plain = [path for path, entry in held.items() if entry.kind is Kind.FILE]
        _parse_files(top, read_back(plain), held, contents.notes, agent, result)
        for path, done in () if reading.altered else examined.items():
            progress(Tick(f"Checking the database {text.printable(path)}"))
            done.result()
    finally:
        thread.shutdown(cancel_futures=True)
    return Examination(hashed=result.hashed, altered=reading.altered) if reading.altered else result


def corruption(name: str, problem: str) -> str:
    return f"the database {name} is corrupt ({problem})"


def altered(top: Path, contents: Contents, progress: Progress) -> list[str]:
    held = contents.files
    reading = _ReadingBack(top, held, contents.block_key, progress)
    for _ in reading.intact(list(held)):
        pass
    return reading.altered


class _ReadingBack:
    def __init__(self, top: Path, held: dict[bytes, Entry], block_key: bytes, progress: Progress) -> None:
        self.altered: list[str] = []
        self._top = top
        self._held = held
        self._block_key = block_key
        self._advance = counter(progress, "Reading back", sum(entry.content.size for entry in held.values()))

    def intact(self, paths: list[bytes]) -> Iterator[bytes]:
        """Each file that is as the snapshot has it, while that is still in the page cache."""
        for path in page_cache.files_in_turn(self._top, paths):
            content = self._held[path].content
            if _holds(bytes(self._top) + b"/" + path, content, self._block_key):
                yield path
            else:
                self.altered.append(text.printable(path))
            self._advance(content.size)


def _holds(file: bytes, content: Content, block_key: bytes) -> bool:
    try:
        return files.content_of(file, content.block_size, block_key) == content
    except OSError as error:
        # If its own mode forbids reading, its blocks were still verified on their way here.
        return isinstance(error, PermissionError)


def _examine_database(
    file: Path, path: bytes, recorded: DatabaseFacts | None, tolerated: Matcher, result: Examination
) -> None:
    name = text.printable(path)
    with databases.reading_copy(file) as connection:
        facts, problem = databases.examine(connection, every_column=True)
        if facts and recorded and facts.rows != recorded.rows:
            problem = "its rows are not those that the backup counted"
        elif facts and recorded and (facts.schema, facts.version) != (recorded.schema, recorded.version):
            problem = "its schema is not the one that the backup recorded"
        if facts is None or problem:
            result.corrupt[name] = corruption(name, problem)
            return
        result.databases[name] = len(facts.rows), sum(facts.rows.values())
        for table in (table for table in facts.rows if not tolerated.table(path, table)):
            # A key that the schema declares wrongly cannot be checked, and the agent cannot rely on it either.
            with suppress(apsw.SQLError):
                query = "SELECT parent, count(*) FROM pragma_foreign_key_check(?) GROUP BY parent"
                result.broken_references += [
                    text.printable(f"{table} in {name} has {text.count(count, 'row')} whose {parent} is missing")
                    for parent, count in connection.execute(query, (table,))
                ]


def _failed_checks(file: Path, path: bytes, agent: Agent) -> Iterator[str]:
    for check in (one for one in agent.record_checks if Matcher(["/" + one.database]).file(path)):
        try:
            with databases.reading_copy(file) as connection:
                rows = sum(1 for _ in connection.execute(check.sql))
            fault = f"not so for {text.count(rows, 'row')}" if rows else ""
        except apsw.SQLError as error:
            fault = "" if "no such table" in str(error) else str(error)
        if fault:
            yield text.printable(f"the check '{check.name}' fails in {os.fsdecode(path)}: {fault}")


def _parse_files(
    top: Path,
    paths: Iterable[bytes],
    held: dict[bytes, Entry],
    notes: Iterable[Note],
    agent: Agent,
    result: Examination,
) -> None:
    skipped = Matcher((*agent.tolerate, *agent.volatile))
    required = Matcher(map(requirements.anchored, agent.required))
    strict, lenient = Matcher((*agent.must_parse, *agent.schedules)), Matcher(agent.json5)
    changing = {note.path for note in notes if note.remark is Remark.CHANGING}
    for path in paths:
        if not parsing.is_parsed(file := top / os.fsdecode(path), held[path].content.size) or skipped.file(path):
            continue
        if not (problem := parsing.problem_with(file, is_json5=lenient.file(path))):
            result.parsed += 1
            continue
        when = ", and was being written during the backup" * (path in changing)
        kind = result.unparsed_required if required.file(path) else result.unparsed_other
        kind = result.unparsed_strict if kind is result.unparsed_other and strict.file(path) else kind
        kind.append(f"{text.printable(path)} does not parse ({problem}){when}")


class Mending(msgspec.Struct, frozen=True):
    indexes: list[IndexReport]
    #: What the check of the whole file still finds, such as a broken freelist.
    problem: str


def mend_database(file: Path, path: bytes, agent: Agent, *, always_refill: bool) -> Mending:
    """Rebuild the indexes that need it, and then check the whole file."""
    refills = {index.table: index.refill for index in agent.indexes if Matcher(["/" + index.database]).file(path)}
    reports = indexes.mend_indexes(file, refills, always_refill=always_refill)
    if any(report.state is indexes.IndexState.BROKEN for report in reports):
        return Mending(reports, "")
    try:
        with databases.reading_copy(file) as connection:
            verdict = str(connection.execute("PRAGMA integrity_check(1)").get)
    except databases.DAMAGE as error:
        verdict = str(error)
    except apsw.SQLError:
        # It needs a function, collation or module that only the agent has.
        verdict = "ok"
    return Mending(reports, "" if verdict == "ok" else text.printable(verdict.rpartition("\n")[2]))
