"""Whether a database is one that the profile knows. One that it does not know is saved whole, and never edited."""

from fnmatch import fnmatchcase
from pathlib import Path

import apsw

from lastgood.base import text
from lastgood.config.patterns import Matcher
from lastgood.config.settings import Agent, Schema
from lastgood.state.databases import sqlite_files


def _about(agent: Agent, path: bytes | str) -> list[Schema]:
    return [schema for schema in agent.schemas if Matcher(["/" + schema.database]).file(path)]


def _unknown_version(schemas: list[Schema], connection: apsw.Connection) -> str:
    version: object = "unreadable"
    for schema in schemas:
        try:
            version = connection.execute(schema.version).get
        except (apsw.SQLError, *sqlite_files.DAMAGE):
            continue
        if version in schema.known:
            return ""
    known = text.some(sorted({str(number) for schema in schemas for number in schema.known}))
    return text.printable(f"its schema is {version}, and the profile knows {known}"[:200]) if schemas else ""


def what_is_unknown(agent: Agent, path: bytes, connection: apsw.Connection) -> str:
    schemas = _about(agent, path)
    known = [name for schema in schemas for name in schema.tables.split()]
    if (version := _unknown_version(schemas, connection)) or not known:
        return version
    tables = [
        table for table in sqlite_files.record_tables(connection) if not any(fnmatchcase(table, name) for name in known)
    ]
    return f"it has the tables {text.some([*map(text.printable, tables)])}" if tables else ""


def is_known(agent: Agent, path: str, connection: apsw.Connection) -> bool:
    return not _unknown_version(_about(agent, path), connection)


def not_to_edit(agent: Agent, top: Path) -> dict[str, str]:
    """The databases in the copy at `top` whose version the profile does not know, each with the reason."""
    reasons = {}
    for path in {path for schema in agent.schemas for path in sqlite_files.find(top, schema.database)}:
        with sqlite_files.reading_copy(top / path) as connection:
            reasons[path] = _unknown_version(_about(agent, path), connection)
    return {path: why for path, why in sorted(reasons.items()) if why}
