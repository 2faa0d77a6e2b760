"""Looking into snapshots. It needs a key that decrypts, so an auditor cannot."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from lastgood.api.operator_base import OperatorBase
from lastgood.base import text
from lastgood.base.progress import Progress, silent
from lastgood.errors import Refused

if TYPE_CHECKING:
    from lastgood.browse.changes import Change
    from lastgood.browse.file_search import FileMatch
    from lastgood.browse.sides import File


class BrowseMethods(OperatorBase):
    def files(self, name: str, snapshot: str, path: str = "", *, progress: Progress = silent) -> "list[File]":
        """Everything below the folder `path`, parents first; or that one file."""
        from lastgood.browse.sides import File, Saved
        from lastgood.format.tree import Kind, from_root

        with self._access(name) as access:
            top, entries = from_root(path), Saved(access, snapshot, progress).reader.entries([path])
            at = next(number for number, placed in enumerate(entries) if placed.path == top)
            return [*map(File.of, entries[at + (entries[at].entry.kind is Kind.FOLDER) :])]

    @contextmanager
    def opened(self, name: str, snapshot: str, path: str, *, progress: Progress = silent) -> Iterator[Path]:
        """A private copy of one file, for the length of the block."""
        from lastgood.browse.sides import Saved

        with self._task(name, "read", f"snapshot {snapshot}", path) as access:
            saved = Saved(access, snapshot, progress)
            with saved.copy_of(saved.file_at(path).path) as copy:
                yield copy

    def lines(
        self, name: str, snapshot: str, path: str, table: str | None = None, *, progress: Progress = silent
    ) -> list[str]:
        """The first 100,000 lines of a file, or rows of a table."""
        from lastgood.browse import contents

        with self.opened(name, snapshot, path, progress=progress) as copy:
            return contents.text_of(copy) if table is None else contents.rows_of(copy, table)

    def diff(self, name: str, old: str, new: str = "live", *, progress: Progress = silent) -> "list[Change]":
        """`new` is a snapshot, or "live"."""
        from lastgood.browse import changes, sides

        with self._access(name) as access:
            return list(changes.changes(*sides.open_sides(access, old, new, progress)))

    def diff_file(self, name: str, old: str, new: str, path: str, *, progress: Progress = silent) -> list[str]:
        """Lines that start with + or -, and rows that start with +, - or ~."""
        from lastgood.browse import changes, sides

        with self._task(name, "read", f"snapshot {old} against {new}", path) as access:
            return changes.changes_in(*sides.open_sides(access, old, new, progress), path)

    def find(self, name: str, pattern: str, *, progress: Progress = silent) -> "FileMatch":
        from lastgood.browse import file_search

        with self._access(name) as access:
            return file_search.find(access, pattern, progress)

    def bring_back(
        self, name: str, snapshot: str, path: str, *, confirm: str | None, progress: Progress = silent
    ) -> str:
        """Put one plain file back while the agent runs on. Returns what was done, in words."""
        from lastgood.browse import live_files
        from lastgood.browse.sides import Saved

        if confirm != name:
            raise Refused("This replaces a live file, and was not confirmed.", f"Add: --confirm {name}")
        with self._task(name, "bring back", f"snapshot {snapshot}", path) as access:
            saved = Saved(access, snapshot, progress)
            placed = saved.file_at(path)
            if placed.entry.content.size > live_files.LARGEST_SINGLE_FILE:
                hint = live_files.in_steps(name, saved.name, path)
                raise Refused(f"It has more than {text.size(live_files.LARGEST_SINGLE_FILE)}.", hint)
            with saved.copy_of(placed.path) as copy, access.host.connect() as host:
                old = host.run(
                    live_files.put_back, access.agent, placed.path, placed.entry, copy.read_bytes(), saved.name
                )
        return f"{path} is back from {saved.name}." + (f" The file that it replaced is in {old}." if old else "")
