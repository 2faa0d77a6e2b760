"""Looking into snapshots. It needs a key that decrypts, so an auditor cannot."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from lastgood.api.operator_base import OperatorBase
from lastgood.base.progress import Progress, silent

if TYPE_CHECKING:
    from lastgood.browse.changes import Change
    from lastgood.browse.file_search import FileMatch
    from lastgood.browse.preview import Preview
    from lastgood.browse.sides import File


class BrowseMethods(OperatorBase):
    def files(self, name: str, snapshot: str, path: str = "", *, progress: Progress = silent) -> "list[File]":
        """Everything below the folder `path`, parents first; or that one file."""
        from lastgood.browse.sides import Saved

        with self._access(name) as access:
            return Saved(access, snapshot, progress).files(path)

    def preview(self, name: str, snapshot: str) -> "Preview":
        """A snapshot's parts by name, with their verdicts, and the files that changed since the one before."""
        from lastgood.browse import preview

        with self._access(name) as access:
            return preview.decrypted(access, snapshot)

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
        """The files that differ between two states. `new` is a snapshot, or "live"."""
        from lastgood.browse import changes, sides

        with self._access(name) as access:
            before, after = sides.open_sides(access, old, new, progress)
            return list(changes.changes(before.entries, after.entries))

    def diff_file(self, name: str, old: str, new: str, path: str, *, progress: Progress = silent) -> list[str]:
        """How one file differs. Lines and rows start with + if new and - if gone, and an edited row with ~."""
        from lastgood.browse import changes, sides

        with self._task(name, "read", f"snapshot {old} against {new}", path) as access:
            return changes.changes_in(*sides.open_sides(access, old, new, progress), path)

    def find(self, name: str, pattern: str, *, progress: Progress = silent) -> "FileMatch":
        """Each version, across all snapshots, of the files that match."""
        from lastgood.browse import file_search

        with self._access(name) as access:
            return file_search.find(access, pattern, progress)

    def bring_back(
        self, name: str, snapshot: str, path: str, *, confirm: str | None, progress: Progress = silent
    ) -> str:
        """Put one plain file back while the agent runs on. Returns what was done, in words."""
        from lastgood.browse import bring_back

        bring_back.require_confirmation(name, confirm)
        with self._task(name, "bring back", f"snapshot {snapshot}", path) as access:
            return bring_back.bring_back(access, snapshot, path, progress)
