"""A disk that keeps only what was fsynced."""

import os
import stat
from pathlib import Path

from lastgood.base import durable


class Disk:
    """It knows files and folders by inode. SQLite's own fsyncs cannot be seen from here, so they are trusted."""

    def __init__(self, top):
        self._top = top
        self._contents, self._listings, self._tied = {}, {}, {}
        # While these are open, no inode's number is given out again.
        self._pins = {}
        self.sync_all()

    def sync_all(self):
        for folder, _, names in os.walk(self._top):
            for path in (folder, *(os.path.join(folder, name) for name in names)):
                self.sync(path)

    def sync(self, path):
        if not os.path.lexists(path) or not Path(path).is_relative_to(self._top):
            return
        status = self._pin(path)
        if stat.S_ISREG(status.st_mode):
            self._contents[status.st_ino] = _read(path), status
        elif stat.S_ISDIR(status.st_mode):
            self._listings[status.st_ino] = {name: self._pin(os.path.join(path, name)) for name in os.listdir(path)}
            for other in self._tied.pop(status.st_ino, ()):
                self.sync(self._path_of(other))

    def renamed(self, source, target):
        """A rename is atomic, so it reaches the disk in both folders or in neither."""
        one, other = (self._pin(os.path.dirname(os.path.abspath(path))).st_ino for path in (source, target))
        if one != other:
            self._tied.setdefault(one, set()).add(other)
            self._tied.setdefault(other, set()).add(one)

    def lose_power(self, *, names_survive):
        """Some file systems get new names onto the disk long before the data behind them."""
        for folder, _, names in os.walk(self._top):
            for path in (os.path.join(folder, name) for name in names):
                if self._is_sqlites_own(path):
                    self.sync(path)
            listing = self._listings.get(os.lstat(folder).st_ino, {})
            for name in {*names, *listing}:
                if self._is_sqlites_own(path := os.path.join(folder, name)):
                    listing.pop(name, None)
                    listing |= {name: self._pin(path)} if name in names else {}
            if names_survive:
                self.sync(folder)
        spare = self._top.with_name(self._top.name + "-lost")
        spare.mkdir()
        # Folders keep their inodes, which a restore goes by.
        for folder, _, names in os.walk(self._top, topdown=False):
            for name in names:
                os.unlink(os.path.join(folder, name))
            if Path(folder) != self._top:
                os.rename(folder, spare / str(os.lstat(folder).st_ino))
        self._rebuild(self._top, self._top.stat().st_ino, spare)
        durable.remove_tree(spare)

    def _is_sqlites_own(self, path):
        database = path.removesuffix("-wal").removesuffix("-journal").removesuffix("-shm")
        if not database.endswith(".db") or not os.path.exists(database):
            return database != path
        return "/operator/" in path or os.lstat(database).st_ino in self._contents

    def _rebuild(self, folder, inode, spare):
        for name, status in self._listings.get(inode, {}).items():
            path = folder / name
            if stat.S_ISDIR(status.st_mode):
                kept = spare / str(status.st_ino)
                kept.rename(path) if kept.exists() else path.mkdir()
                self._rebuild(path, status.st_ino, spare)
            elif stat.S_ISREG(status.st_mode):
                data, synced = self._contents.get(status.st_ino, (b"", status))
                path.write_bytes(data)
                path.chmod(stat.S_IMODE(synced.st_mode))
                os.utime(path, ns=(status.st_mtime_ns,) * 2)

    def _pin(self, path):
        status = os.lstat(path)
        if status.st_ino not in self._pins:
            self._pins[status.st_ino] = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        return status

    def _path_of(self, inode):
        return os.readlink(f"/proc/self/fd/{self._pins[inode]}")


def _read(path):
    with open(path, "rb") as file:
        return file.read()
