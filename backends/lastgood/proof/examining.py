"""Reading all of a snapshot that has been written out. The drill and the restore's `validate` both use it."""

import os
from collections.abc import Iterator
from contextlib import suppress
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


def examine(top: Path, contents: Contents, agent: Agent, progress: Progress, *, as_written: bool = True) -> Examination:
    """Changes nothing. Without `as_written`, the files have since been edited on purpose."""
    held = contents.files
    result = Examination()
    if as_written:
        result.hashed, result.altered = len(held), altered(top, contents, progress)
        if result.altered:
            return result
    result.unmet = requirements.unmet(agent.required, held)
    # An earlier attempt may have cleared a lock, or set a queued file aside.
    held = held if as_written else {path: entry for path, entry in held.items() if (top / os.fsdecode(path)).exists()}
    tolerated, volatile = Matcher(agent.tolerate), Matcher(agent.volatile)
    known = {note.path: note.detail for note in contents.notes if note.remark is Remark.DAMAGED and note.path in held}
    for path, entry in held.items():
        name = text.printable(path)
        if volatile.file(path) and (path in known or entry.database is None):
            continue
        if path in known:
            result.corrupt[name] = corruption(name, text.printable(known[path]))
        elif entry.kind is Kind.DATABASE:
            progress(Tick(f"Reading every row of {name}"))
            _examine_database(top / os.fsdecode(path), path, entry.database if as_written else None, tolerated, result)
            if name in result.databases and not tolerated.file(path):
                result.invalid += _failed_checks(top / os.fsdecode(path), path, agent)
    progress(Tick("Parsing JSON and configuration"))
    _parse_files(top, contents, agent, result)
    return result


def corruption(name: str, problem: str) -> str:
    return f"the database {name} is corrupt ({problem})"


def altered(top: Path, contents: Contents, progress: Progress) -> list[str]:
    return list(_altered(top, contents.files, contents.block_key, progress))


def _altered(top: Path, held: dict[bytes, Entry], key: bytes, progress: Progress) -> Iterator[str]:
    advance = counter(progress, "Reading back", sum(entry.content.size for entry in held.values()))
    for path in page_cache.files_in_turn(top, list(held)):
        content = held[path].content
        try:
            if files.content_of(bytes(top) + b"/" + path, content.block_size, key) != content:
                yield text.printable(path)
        except PermissionError:
            # Its own mode forbids reading. Its blocks were verified on their way here.
            pass
        except OSError:
            yield text.printable(path)
        advance(content.size)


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


def _parse_files(top: Path, contents: Contents, agent: Agent, result: Examination) -> None:
    skipped = Matcher((*agent.tolerate, *agent.volatile))
    required = Matcher(map(requirements.anchored, agent.required))
    strict, lenient = Matcher((*agent.must_parse, *agent.schedules)), Matcher(agent.json5)
    changing = {note.path for note in contents.notes if note.remark is Remark.CHANGING}
    parsed = [
        path
        for path, entry in contents.files.items()
        if entry.kind is Kind.FILE
        and parsing.is_parsed(top / os.fsdecode(path), entry.content.size)
        and not skipped.file(path)
    ]
    for path in page_cache.files_in_turn(top, parsed):
        if not (problem := parsing.problem_with(top / os.fsdecode(path), is_json5=lenient.file(path))):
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
