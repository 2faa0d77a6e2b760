"""The setting `required`: paths, and tables of databases, without which a state is not whole."""

from collections.abc import Iterable, Mapping

from lastgood.config.patterns import Matcher, anchored
from lastgood.format.tree import Entry
from lastgood.state.places import is_within


class Requirements:
    """Ticks off the `required` patterns as files are seen. A folder counts as there if it holds a file."""

    def __init__(self, required: Iterable[str], aliases: Mapping[bytes, bytes]) -> None:
        """`aliases` gives the path that each link within the state leads to. A file counts under both paths."""
        self.unmet = {pattern: Matcher([anchored(pattern)]) for pattern in required}
        self._aliases = aliases

    def see(self, path: bytes, entry: Entry) -> None:
        tables = entry.database.rows if entry.database else ()
        names = [
            path,
            *(
                link + path[len(target) :]
                for link, target in self._aliases.items()
                if target and is_within(path, target)
            ),
        ]
        for pattern, matcher in list(self.unmet.items()):
            if any(matcher.file(name) or any(matcher.table(name, table) for table in tables) for name in names):
                del self.unmet[pattern]


def unmet(required: Iterable[str], files: Mapping[bytes, Entry], aliases: Mapping[bytes, bytes]) -> list[str]:
    """The `required` patterns that none of the files meets."""
    requirements = Requirements(required, aliases)
    for path, entry in files.items():
        if requirements.unmet:
            requirements.see(path, entry)
    return list(requirements.unmet)
