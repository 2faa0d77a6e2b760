"""The setting `required`: paths, and tables of databases, without which a state is not whole."""

from collections.abc import Iterable, Mapping

from lastgood.patterns import Matcher
from lastgood.snapshots.tree import Entry


def unmet(required: Iterable[str], files: Mapping[bytes, Entry]) -> list[str]:
    """Each is a pattern from the root. A folder counts as there if it holds a file."""
    return [pattern for pattern in required if not _is_met(pattern, files)]


def anchored(pattern: str) -> str:
    return "/" + pattern.removeprefix("./")


def _is_met(pattern: str, files: Mapping[bytes, Entry]) -> bool:
    matcher = Matcher([anchored(pattern)])
    if ":" not in pattern:
        return any(map(matcher.file, files))
    return any(
        matcher.table(path, table) for path, entry in files.items() if entry.database for table in entry.database.rows
    )
