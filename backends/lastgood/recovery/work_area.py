"""Where a restore works on the agent's host, and how it gets at paths that it cannot trust."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from lastgood import durable
from lastgood.errors import Refused
from lastgood.settings import Agent
from lastgood.snapshots.walking import AREA_AT_PLACE, AREA_IN_ROOT, real_root


class WorkArea:
    """Staging and quarantine lie beside the root: outside the agent's state, yet one rename away.

    No rename leads out of a mount point, or into a folder that we may not write to. There they lie within the root.
    """

    def __init__(self, agent: Agent) -> None:
        self.root = real_root(agent)
        beside, within = self.root.parent / f"{self.root.name}.lastgood", self.root / AREA_IN_ROOT
        is_pinned = self.root.is_dir() and (self.root in mount_points() or not os.access(self.root.parent, os.W_OK))
        self.in_place = is_pinned or within.is_dir()
        self.folder = within if self.in_place else beside
        self.marker = self.folder / "restore.json"
        #: The output of an agent that lastgood has started as a plain process.
        self.log = self.folder / "agent.log"
        self.quarantine = self.folder / "quarantine"
        self.all_staging = self.folder / "staging"

    def staging(self, restore_id: str) -> Path:
        return self.all_staging / plain_id(restore_id)

    def staged(self, restore_id: str) -> Path:
        return self.staging(restore_id) / "files"


def remove_work_folder(work: Path) -> None:
    """One beside or in a place outside the root, unless it holds that place's old content."""
    if work.name.startswith(AREA_AT_PLACE) and work.is_dir() and not any((work / "old").glob("*")):
        durable.remove_tree(work)


def mount_points() -> list[Path]:
    """Also those of one file system, which `os.path.ismount` cannot see."""
    return [Path(partition.mountpoint) for partition in psutil.disk_partitions(all=True)]


def plain_id(identifier: str) -> str:
    if not re.fullmatch(r"[0-9A-Za-z][0-9A-Za-z-]{0,99}", identifier):
        raise Refused(f"'{identifier}' is not an id that lastgood gave out.", "Copy it from the listing.")
    return identifier


@contextmanager
def writable(folder: Path) -> Iterator[None]:
    """Add to a folder that may be read-only, and leave its mode and time as they were."""
    before = folder.stat()
    locked = not os.access(folder, os.W_OK)
    if locked:
        folder.chmod(before.st_mode | stat.S_IRWXU)
    try:
        yield
    finally:
        if locked:
            folder.chmod(stat.S_IMODE(before.st_mode))
        with suppress(PermissionError):
            os.utime(folder, ns=(before.st_atime_ns, before.st_mtime_ns))


def copy_owner(source: os.stat_result, target: Path) -> None:
    if os.geteuid() == 0:
        os.chown(target, source.st_uid, source.st_gid, follow_symlinks=False)
