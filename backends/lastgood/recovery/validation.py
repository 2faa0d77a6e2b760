"""Checking and preparing the staged state, on the agent's host."""

import json
import os
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path

import apsw
import msgspec

from lastgood import text
from lastgood.hosts.operations import LONG, Session, command
from lastgood.progress import Progress, Tick
from lastgood.recovery import held_work, indexes, losses, quarantine
from lastgood.recovery.live import bytes_below
from lastgood.recovery.places import inside, writable
from lastgood.recovery.staging import Contents, Staging
from lastgood.settings import Agent
from lastgood.snapshots import blocks, databases, files
from lastgood.snapshots.tree import Kind, Placed, Remark
from lastgood.snapshots.walking import selection_for

_PARSERS: dict[str, Callable[[str], object]] = {".json": json.loads, ".toml": tomllib.loads}
_LARGEST_PARSED_BYTES = 16 << 20


class Checked(msgspec.Struct, frozen=True, kw_only=True):
    hashed: int
    #: Staged files that differ from the snapshot. The host's disk is at fault, not the snapshot.
    altered: tuple[str, ...]
    #: For each sound database: its tables and its rows.
    databases: dict[str, tuple[int, int]]
    parsed: int
    unparsed: tuple[str, ...]
    failures: tuple[str, ...]


@command("validation.check", LONG)
def check(session: Session, agent: Agent, restore_id: str) -> Checked:
    staging = Staging(agent, restore_id)
    contents = staging.contents()
    with_bytes = [placed for placed in contents.entries if placed.entry.has_bytes]
    to_hash = [] if staging.status().edited else with_bytes
    altered = tuple(_altered(staging.files, to_hash, contents.block_key, session.progress))
    if altered:
        return Checked(hashed=len(to_hash), altered=altered, databases={}, parsed=0, unparsed=(), failures=())
    session.progress(Tick("Checking records"))
    sound, failures = _check_databases(staging.files, contents)
    failures += [
        f"{path} is required, and missing" for path in agent.required if not os.path.lexists(staging.files / path)
    ]
    problems = {placed.path: problem for placed in with_bytes if (problem := _parse(staging.files, placed)) is not None}
    required = {os.fsencode(os.path.normpath(path)) for path in agent.required}
    broken = {
        path: f"{text.printable(path)} does not parse ({problem})" for path, problem in problems.items() if problem
    }
    return Checked(
        hashed=len(to_hash),
        altered=(),
        databases=sound,
        parsed=len(problems) - len(broken),
        unparsed=tuple(words for path, words in broken.items() if path not in required),
        failures=(*failures, *(words for path, words in broken.items() if path in required)),
    )


def _altered(top: Path, entries: list[Placed], key: bytes, progress: Progress) -> Iterator[str]:
    def name_of(block: bytes) -> bytes:
        return blocks.block_id(key, block)

    total, done = sum(placed.entry.content.size for placed in entries), 0
    for placed in entries:
        content = placed.entry.content
        try:
            with open(top / os.fsdecode(placed.path), "rb", buffering=0) as file:
                ids, size = files.read_blocks(file.fileno(), os.fstat(file.fileno()), content.block_size, name_of)
            if blocks.fold(ids, size, content.block_size, name_of) != content:
                yield text.printable(placed.path)
        except PermissionError:
            # Its own mode forbids reading. Its blocks were verified on their way here.
            pass
        except OSError:
            yield text.printable(placed.path)
        done += content.size
        progress(Tick("Reading back", done, total))


def _check_databases(top: Path, contents: Contents) -> tuple[dict[str, tuple[int, int]], list[str]]:
    problems = {note.path: note.detail for note in contents.notes if note.remark is Remark.DAMAGED}
    sound = {}
    for placed in contents.entries:
        if placed.entry.kind is Kind.DATABASE:
            with databases.reading_copy(top / os.fsdecode(placed.path)) as connection:
                facts, problem = databases.examine(connection)
            if facts:
                sound[text.printable(placed.path)] = len(facts.rows), sum(facts.rows.values())
            else:
                problems[placed.path] = problem
    return sound, [
        text.printable(b"the database %s is corrupt (%s)" % (path, problem.encode()))
        for path, problem in problems.items()
    ]


def _parse(top: Path, placed: Placed) -> str | None:
    """What is wrong with a configuration file: empty if nothing, None if it is not one."""
    path = top / os.fsdecode(placed.path)
    parser = _PARSERS.get(path.suffix)
    if parser is None or placed.entry.content.size > _LARGEST_PARSED_BYTES:
        return None
    try:
        parser(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError, OSError) as error:
        return text.printable(str(error))
    return ""


@command("validation.reject", LONG)
def reject(session: Session, agent: Agent, restore_id: str, reason: str) -> quarantine.QuarantineEntry:
    staging = Staging(agent, restore_id)
    count, size = bytes_below(staging.files)
    label = quarantine.Label(
        cause=quarantine.Cause.FAILED_VALIDATION,
        reason=reason,
        time=text.now(),
        restore=restore_id,
        files=count,
        bytes=size,
    )
    return quarantine.take_in(staging.places, staging.files, label)


@command("validation.hold_work", LONG)
def hold_work(session: Session, agent: Agent, restore_id: str) -> list[held_work.Held]:
    return held_work.hold_work(agent, Staging(agent, restore_id))


@command("validation.compare", LONG)
def compare(session: Session, agent: Agent, restore_id: str) -> losses.Losses:
    staging = Staging(agent, restore_id)
    session.progress(Tick("Comparing with the live state"))
    selection = selection_for(agent, session.home)
    return losses.compare(staging.places.root, selection, staging.contents().entries, staging.fresh_scratch())


@command("validation.rebuild", LONG)
def rebuild(session: Session, agent: Agent, restore_id: str) -> dict[str, list[indexes.IndexReport]]:
    staging = Staging(agent, restore_id)
    staging.update(edited=True)
    reports = {}
    for placed in staging.contents().entries:
        path = inside(staging.files, placed.path)
        if placed.entry.kind is Kind.DATABASE and path:
            name = text.printable(placed.path)
            session.progress(Tick(f"Checking the indexes of {name}"))
            try:
                with writable(path.parent), databases.editing_copy(path) as connection:
                    reports[name] = indexes.rebuild_indexes(connection)
            except apsw.ReadOnlyError:
                reports[name] = [indexes.IndexReport("any index", indexes.IndexState.LEFT, "the file is read-only")]
    return reports
