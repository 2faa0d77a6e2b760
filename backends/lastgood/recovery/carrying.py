"""Copying what backups leave out from the live state into the staged one.

Copies and not moves: the state that goes to quarantine stays whole.
"""

import hashlib
import os
import shutil
import stat
import time
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from lastgood import attributes, durable
from lastgood.opening import inside, opened_file
from lastgood.recovery.staging import Staging
from lastgood.recovery.work_area import copy_owner, writable
from lastgood.settings import Agent, Scope
from lastgood.snapshots import files
from lastgood.snapshots.selection import Selection, Verdict
from lastgood.snapshots.tree import join
from lastgood.state.places import Places

#: A file's times are coarser than the clock.
_CLOCK_SLACK_NS = 2 * 10**9
_CHUNK_BYTES = 1 << 20


def copy_ahead(agent: Agent, staging: Staging, sources: dict[bytes, Path]) -> None:
    """While the agent still runs. `carry_over` then copies only what has changed since."""
    started_ns = time.time_ns()
    for path, source in sources.items():
        with suppress(FileNotFoundError):
            _copy(source, _copy_of(staging, path), path, _junk(agent), staging.status().copied_ns)
    durable.sync_file_system(staging.folder)
    staging.update(copied_ns=started_ns - _CLOCK_SLACK_NS)


def carry_over(agent: Agent, staging: Staging, sources: dict[bytes, Path], replacing: list[bytes]) -> list[bytes]:
    """`sources` gives the live file for each path. Returns the paths at which the snapshot has something in the way."""
    paths, status, junk = list(sources), staging.status(), _junk(agent)
    earlier = set(status.carried)
    possible = [path for path in paths if _has_room(staging.files, path, earlier | set(replacing))]
    staging.update(carried=(*earlier, *(path for path in possible if path not in earlier)))
    for path in possible:
        source, copy, target = sources[path], _copy_of(staging, path), staging.files / os.fsdecode(path)
        if _copy(source, copy, path, junk, status.copied_ns):
            _make_like(target.parent, source.parent)
            with writable(target.parent):
                if os.path.lexists(target):
                    move(target, staging.fresh_scratch() / "from an earlier attempt")
                move(copy, target)
    durable.sync_file_system(staging.folder)
    return sorted(set(paths) - set(possible))


def _junk(agent: Agent) -> Selection:
    return Selection(Scope(junk=agent.junk, lookalikes=agent.lookalikes))


def _copy_of(staging: Staging, path: bytes) -> Path:
    (folder := staging.folder / "carried").mkdir(0o700, exist_ok=True)
    return folder / hashlib.sha256(path).hexdigest()


def put_like(model: Path, target: Path, data: bytes) -> None:
    """Writes a file with the owner and mode of another."""
    _make_like(target.parent, model.parent)
    with writable(target.parent):
        durable.write(target, data, mode=stat.S_IMODE(model.stat().st_mode))
        copy_owner(model.stat(), target)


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


def _copy(source: Path, target: Path, path: bytes, junk: Selection, copied_ns: int = 0) -> bool:
    """What `target` has of the files that were last changed before `copied_ns` is not copied again."""
    status = source.lstat()
    if os.path.lexists(target):
        then = target.lstat()
        is_same = (then.st_mode, then.st_size, then.st_mtime_ns) == (status.st_mode, status.st_size, status.st_mtime_ns)
        if not stat.S_ISDIR(then.st_mode) and is_same and status.st_ctime_ns < copied_ns:
            return True
        if not (stat.S_ISDIR(then.st_mode) and stat.S_ISDIR(status.st_mode)):
            _remove(target)
    if stat.S_ISDIR(status.st_mode):
        target.mkdir(0o700, exist_ok=True)
        target.chmod(0o700)
        left = set(os.listdir(target))
        for child in source.iterdir():
            child_path = join(path, os.fsencode(child.name))
            with suppress(FileNotFoundError):
                verdict = junk.verdict(child_path, stat.S_ISDIR(child.lstat().st_mode))
                if junk.settled(verdict, bytes(child)) is not Verdict.JUNK:
                    _copy(child, target / child.name, child_path, junk, copied_ns)
                    left.discard(child.name)
        for name in left:
            _remove(target / name)
    elif stat.S_ISREG(status.st_mode) and status.st_blocks * 512 < status.st_size:
        _copy_sparse(source, target)
    elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
        shutil.copyfile(source, target, follow_symlinks=False)
    elif stat.S_ISFIFO(status.st_mode):
        os.mkfifo(target, 0o600)
    else:
        return False
    copy_owner(status, target)
    if not target.is_symlink():
        attributes.drop_acls(target)
    shutil.copystat(source, target, follow_symlinks=False)
    return True


def _remove(path: Path) -> None:
    durable.remove_tree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)


def _copy_sparse(source: Path, target: Path) -> None:
    with opened_file(source) as descriptor, open(target, "xb") as output:
        size, position = os.fstat(descriptor).st_size, 0
        while (position := files.next_data(descriptor, position, size)) < size:
            chunk = os.pread(descriptor, _CHUNK_BYTES, position)
            output.seek(position)
            output.write(chunk)
            position += len(chunk) or size
        output.truncate(size)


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
