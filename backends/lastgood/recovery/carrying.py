"""Copying what backups leave out from the live state into the staged one.

Copies and not moves: the state that goes to quarantine stays whole.
"""

import os
import shutil
import stat
from collections.abc import Container
from pathlib import Path

from lastgood import attributes, durable
from lastgood.opening import inside
from lastgood.recovery.staging import Staging
from lastgood.recovery.work_area import copy_owner, writable
from lastgood.settings import Agent, Scope
from lastgood.snapshots.selection import Selection, Verdict
from lastgood.snapshots.tree import join
from lastgood.state.places import Places


def carry_over(agent: Agent, staging: Staging, sources: dict[bytes, Path], replacing: list[bytes]) -> list[bytes]:
    """`sources` gives the live file for each path. Returns the paths at which the snapshot has something in the way."""
    paths = list(sources)
    earlier = set(staging.status().carried)
    possible = [path for path in paths if _has_room(staging.files, path, earlier | set(replacing))]
    staging.update(carried=(*earlier, *(path for path in possible if path not in earlier)))
    junk = Selection(Scope(junk=agent.junk, lookalikes=agent.lookalikes))
    for path in possible:
        scratch = staging.fresh_scratch()
        source, target = sources[path], staging.files / os.fsdecode(path)
        if _copy(source, scratch / "new", path, junk):
            _make_like(target.parent, source.parent)
            with writable(target.parent):
                if os.path.lexists(target):
                    move(target, scratch / "from an earlier attempt")
                move(scratch / "new", target)
    durable.sync_file_system(staging.folder)
    return sorted(set(paths) - set(possible))


def fill_in(source: Places, target: Path, paths: list[bytes], replacing: Container[bytes] = ()) -> None:
    """Copy each of `paths` that `target` lacks. They come parents first, and a folder comes without its content."""
    unfinished = target.with_name(f"{target.name}.copying")
    everything = Selection(Scope())
    for path in (path for path in paths if _has_room(target, path, replacing)):
        old, new = source.file(path), target / os.fsdecode(path)
        _make_like(new.parent, old.parent)
        if path in source.made_up or stat.S_ISDIR(old.lstat().st_mode):
            _make_like(new, source.root if path in source.made_up else old)
            continue
        unfinished.unlink(missing_ok=True)
        if _copy(old, unfinished, path, everything):
            with writable(new.parent):
                unfinished.rename(new)


def copy_whole(source: Path, target: Path) -> None:
    _copy(source, target, b"", Selection(Scope()))


def _has_room(top: Path, path: bytes, replacing: Container[bytes]) -> bool:
    parent = inside(top, os.path.dirname(path))
    if parent is None or not next(folder for folder in (parent, *parent.parents) if folder.exists()).is_dir():
        return False
    return path in replacing or not os.path.lexists(top / os.fsdecode(path))


def _copy(source: Path, target: Path, path: bytes, junk: Selection) -> bool:
    status = source.lstat()
    if stat.S_ISDIR(status.st_mode):
        target.mkdir(0o700)
        for child in source.iterdir():
            child_path = join(path, os.fsencode(child.name))
            verdict = junk.verdict(child_path, stat.S_ISDIR(child.lstat().st_mode))
            if junk.settled(verdict, bytes(child)) is not Verdict.JUNK:
                _copy(child, target / child.name, child_path, junk)
    elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
        shutil.copyfile(source, target, follow_symlinks=False)
    else:
        return False
    copy_owner(status, target)
    if not target.is_symlink():
        attributes.drop_acls(target)
    shutil.copystat(source, target, follow_symlinks=False)
    return True


def _make_like(folder: Path, model: Path) -> None:
    if not folder.exists():
        _make_like(folder.parent, model.parent)
        with writable(folder.parent):
            folder.mkdir()
        copy_owner(model.stat(), folder)
        shutil.copystat(model, folder)


def move(source: Path, target: Path) -> None:
    """A folder must be writable to move, since its '..' changes."""
    mode = source.lstat().st_mode
    locked = stat.S_ISDIR(mode) and not mode & stat.S_IWUSR
    if locked:
        source.chmod(mode | stat.S_IWUSR)
    durable.rename(source, target)
    if locked:
        target.chmod(stat.S_IMODE(mode))
