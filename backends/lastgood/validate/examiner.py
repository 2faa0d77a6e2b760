"""Reading all of a snapshot that has been written out. The drill and the restore's `validate` both use it."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePath

import apsw
import msgspec

from lastgood.base import page_cache, text, versioned_json
from lastgood.base.progress import Progress, Tick, counter
from lastgood.config.patterns import Matcher, anchored
from lastgood.config.settings import Agent
from lastgood.format.blocks import Content
from lastgood.format.tree import DatabaseFacts, Entry, Kind, Note, Place, Placed, Remark, join
from lastgood.state import file_content
from lastgood.state.databases import search_indexes, sqlite_files
from lastgood.state.databases.search_indexes import IndexReport
from lastgood.state.kinds import git, sqlite
from lastgood.state.kinds.plain_files import PlainFiles
from lastgood.state.ownership import Ownership
from lastgood.validate import requirements


class Contents(versioned_json.Versioned, frozen=True, kw_only=True):
    """What a snapshot says that it holds."""

    seq: int
    entries: list[Placed]
    notes: tuple[Note, ...]
    block_key: bytes
    places: tuple[Place, ...] = ()
    aliases: tuple[tuple[bytes, bytes], ...] = ()
    #: When the backup began, in seconds since 1970.
    taken: float = 0

    def ownership(self, agent: Agent) -> Ownership:
        return Ownership.of_entries(agent, self.entries, self.places, dict(self.aliases))

    @property
    def files(self) -> dict[bytes, Entry]:
        return {placed.path: placed.entry for placed in self.entries if placed.entry.has_bytes}


class Examination(msgspec.Struct, kw_only=True):
    """What reading a whole snapshot has found."""

    hashed: int = 0
    #: Files that differ from the snapshot. The disk that they were written to is at fault, not the snapshot.
    altered: list[str] = []
    unmet: list[str] = []
    #: For each sound database: its tables and its rows.
    databases: dict[str, tuple[int, int]] = {}
    #: What is wrong with each of the others.
    corrupt: dict[str, str] = {}
    #: The agent's own git repositories: how many there are, and what is wrong with some.
    repositories: int = 0
    broken_repositories: list[str] = []
    #: What the agent lives with: rows that refer to nothing, and all the rest.
    orphans: list[str] = []
    blemishes: list[str] = []
    #: What `record_checks` found.
    invalid: list[str] = []
    parsed: int = 0
    #: Files that do not parse: those that are required, and those that `must_parse` names.
    unparsed_required: list[str] = []
    unparsed_strict: list[str] = []


def examine(
    top: Path,
    contents: Contents,
    agent: Agent,
    progress: Progress,
    *,
    as_written: bool = True,
    if_sound: Callable[[bytes], None] = lambda path: None,
) -> Examination:
    """Read back and check each file of the copy `top`, without changing it. A bystander is only read back.

    Each sound database is handed to `if_sound`. Pass `as_written=False` if the files have since been edited on purpose,
    so that they are not compared with the snapshot.
    """
    files, ownership = contents.files, contents.ownership(agent)
    unmet = requirements.unmet(agent.required, files, dict(contents.aliases))
    result = Examination(hashed=len(files) if as_written else 0, unmet=unmet)
    if not as_written:
        # An earlier attempt may have cleared a lock, or set a queued file aside.
        files = {path: entry for path, entry in files.items() if os.path.exists(top / os.fsdecode(path))}
    tolerated = Matcher(agent.tolerate)
    known_damage = {
        note.path: note.detail for note in contents.notes if note.remark is Remark.DAMAGED and note.path in files
    }
    for path in filter(ownership.is_own, known_damage):
        result.corrupt[text.printable(path)] = corruption(text.printable(path), text.printable(known_damage[path]))
    reading = _ReadingBack(top, files, contents.block_key, progress)
    read_back = reading.intact if as_written else iter

    def examine_database(path: bytes) -> None:
        file = top / os.fsdecode(path)
        _examine_database(file, path, files[path].database if as_written else None, tolerated, result)
        if text.printable(path) in result.databases:
            if not tolerated.file(path):
                result.invalid += _failed_checks(file, path, agent)
            if_sound(path)

    # All are read back before any is examined: two may be names of one file, which `if_sound` could edit.
    to_examine = [
        path
        for path in read_back([path for path, entry in files.items() if entry.kind is Kind.DATABASE])
        if path not in known_damage and ownership.is_own(path)
    ]
    # SQLite needs no GIL, so it has a core to itself while the files are read.
    thread = ThreadPoolExecutor(1)
    try:
        examined = {path: thread.submit(examine_database, path) for path in to_examine}
        plain = [path for path, entry in files.items() if entry.kind is Kind.FILE]
        _parse_files(top, read_back(plain), files, contents.notes, agent, ownership, result)
        _check_repositories(top, contents.entries, ownership, result)
        if reading.altered:
            return Examination(hashed=result.hashed, altered=reading.altered)
        for path, outcome in examined.items():
            progress(Tick(f"Checking the database {text.printable(path)}"))
            outcome.result()
    finally:
        thread.shutdown(cancel_futures=True)
    return result


def corruption(name: str, problem: str) -> str:
    return f"the database {name} is corrupt ({problem})"


def altered(top: Path, contents: Contents, progress: Progress) -> list[str]:
    """The files of the copy `top` that differ from the snapshot."""
    reading = _ReadingBack(top, contents.files, contents.block_key, progress)
    list(reading.intact(list(contents.files)))
    return reading.altered


class _ReadingBack:
    def __init__(self, top: Path, files: dict[bytes, Entry], block_key: bytes, progress: Progress) -> None:
        self.altered: list[str] = []
        self._top = top
        self._files = files
        self._block_key = block_key
        self._advance = counter(progress, "Reading back", sum(entry.content.size for entry in files.values()))

    def intact(self, paths: list[bytes]) -> Iterator[bytes]:
        """Yield each file that matches the snapshot, while it is still in the page cache. Note the others."""
        for path in page_cache.files_in_turn(self._top, paths):
            content = self._files[path].content
            if _has_content(bytes(self._top) + b"/" + path, content, self._block_key):
                yield path
            else:
                self.altered.append(text.printable(path))
            self._advance(content.size)


def _has_content(file: bytes, content: Content, block_key: bytes) -> bool:
    try:
        return file_content.content_of(file, content.block_size, block_key) == content
    except OSError as error:
        # If its own mode or the length of its path forbids reading, its blocks were still verified on their way here.
        return isinstance(error, PermissionError) or error.errno == errno.ENAMETOOLONG


def _examine_database(
    file: Path, path: bytes, recorded: DatabaseFacts | None, tolerated: Matcher, result: Examination
) -> None:
    name = text.printable(path)
    with sqlite_files.reading_copy(file) as connection:
        blemishes: list[str] = []
        facts, problem = sqlite.examine(connection, every_value=True, on_blemish=blemishes.append)
        recorded = None if recorded and recorded.are_approximate else recorded
        if facts and recorded and facts.rows != recorded.rows:
            problem = "its rows are not those that the backup counted"
        elif facts and recorded and (facts.schema, facts.version) != (recorded.schema, recorded.version):
            problem = "its schema is not the one that the backup recorded"
        if facts is None or problem:
            result.corrupt[name] = corruption(name, problem)
            return
        result.databases[name] = len(facts.rows), sum(facts.rows.values())
        if not tolerated.file(path):
            result.blemishes += [f"In {name}, {blemish}" for blemish in blemishes]
        for table in facts.rows:
            if not tolerated.table(path, table):
                orphans = sqlite.orphans(connection, table)
                result.orphans += [f"The table {text.printable(table)} in {name} has {rows}" for rows in orphans]


def _failed_checks(file: Path, path: bytes, agent: Agent) -> Iterator[str]:
    for check in agent.record_checks:
        if not Matcher(["/" + check.database]).file(path):
            continue
        try:
            with sqlite_files.reading_copy(file) as connection:
                rows = sum(1 for _ in connection.execute(check.sql))
            fault = f"not so for {text.count(rows, 'row')}" if rows else ""
        except apsw.SQLError as error:
            fault = "" if "no such table" in str(error) else sqlite_files.unquoted(error)
        if fault:
            yield text.printable(f"the check '{check.name}' fails in {os.fsdecode(path)}: {fault}")


def _parse_files(
    top: Path,
    paths: Iterable[bytes],
    files: dict[bytes, Entry],
    notes: Iterable[Note],
    agent: Agent,
    ownership: Ownership,
    result: Examination,
) -> None:
    required, strict = Matcher(map(anchored, agent.required)), Matcher((*agent.must_parse, *agent.schedules))
    changing, plain_files = {note.path for note in notes if note.remark is Remark.CHANGING}, PlainFiles(agent)
    for path in paths:
        name = ownership.name_of(path)
        if not (
            plain_files.is_parsed(PurePath(os.fsdecode(name)), files[path].content.size) and ownership.is_own(path)
        ):
            continue
        flaws = list(plain_files.flaws(PurePath(os.fsdecode(name)), top / os.fsdecode(path)))
        if all(flaw.is_blemish for flaw in flaws):
            result.parsed += 1
        for flaw in flaws:
            when = ", and was being written during the backup" if path in changing else ""
            words = f"{text.printable(path)} {flaw.problem}{when}"
            if flaw.is_blemish or not (required.file(name) or strict.file(name)):
                result.blemishes.append(words)
            elif required.file(name):
                result.unparsed_required.append(words)
            else:
                result.unparsed_strict.append(words)


def _check_repositories(top: Path, entries: Iterable[Placed], ownership: Ownership, result: Examination) -> None:
    paths = {placed.path for placed in entries}
    for path in (os.path.dirname(path) for path in paths if os.path.basename(path) == b"HEAD"):
        names = {name for name in git.NEEDED_NAMES if join(path, name) in paths}
        if git.is_repository(names) and ownership.is_own_repository(path):
            result.repositories += 1
            for flaw in git.flaws(top / os.fsdecode(path)):
                words = f"The git history {text.printable(path)} {flaw.problem}"
                if flaw.is_blemish:
                    result.blemishes.append(words)
                else:
                    result.broken_repositories.append(words)


class Mending(msgspec.Struct, frozen=True):
    indexes: list[IndexReport]
    #: What the check of the whole file still finds, such as a broken freelist.
    problem: str


def mend_database(file: Path, path: bytes, agent: Agent, *, always_refill: bool) -> Mending:
    """Rebuild the indexes that need it, and then check the whole file."""
    refills = {index.table: index.refill for index in agent.indexes if Matcher(["/" + index.database]).file(path)}
    reports = search_indexes.mend_indexes(file, refills, always_refill=always_refill)
    if any(report.state is search_indexes.IndexState.BROKEN for report in reports):
        return Mending(reports, "")
    with sqlite_files.reading_copy(file) as connection:
        return Mending(reports, sqlite.problem_between_tables(connection))
