"""The setting `required`: paths, and tables of databases, without which a state is not whole."""

from collections.abc import Iterable, Mapping

from lastgood.patterns import Matcher
from lastgood.snapshots.tree import Entry


class Requirements:
    """Each is a pattern from the root. A folder counts as there if it holds a file."""

    def __init__(self, required: Iterable[str]) -> None:
        self.unmet = {pattern: Matcher([anchored(pattern)]) for pattern in required}

    def see(self, path: bytes, entry: Entry) -> None:
        tables = entry.database.rows if entry.database else ()
        for pattern, matcher in list(self.unmet.items()):
            if matcher.file(path) or any(matcher.table(path, table) for table in tables):
                del self.unmet[pattern]


def unmet(required: Iterable[str], files: Mapping[bytes, Entry]) -> list[str]:
    requirements = Requirements(required)
    for path, entry in files.items():
        requirements.see(path, entry)
    return list(requirements.unmet)


def anchored(pattern: str) -> str:
    return "/" + pattern.removeprefix("./")
