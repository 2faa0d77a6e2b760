"""One change at a time on an agent's host.

A link can go silent while its process on the host lives on, with a request that is still running or yet to arrive. So
each request takes a lock, and is refused if another connection has taken a turn since its own did.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from lastgood.base import durable
from lastgood.base.nofollow import opened_folder
from lastgood.base.progress import Tick
from lastgood.config.settings import Agent
from lastgood.errors import Refused, explained
from lastgood.hosts.operations import MINUTE, Session, command
from lastgood.live import restore_claim
from lastgood.live.work_area import WorkArea, plain_id

_PATIENCE_SECONDS = 10 * MINUTE
_TURN = "turn-"
#: Enough for the few small files that leaving a restore must write.
_RESERVE_BYTES = 256 << 10


def changing(session: Session, agent: Agent) -> AbstractContextManager[None]:
    """Take the host's lock. It lies on the work area itself, so it needs no room and binds every user and home."""
    return _locked(session, WorkArea(agent).checked(), agent.name)


@contextmanager
def _locked(session: Session, folder: Path, name: str) -> Iterator[None]:
    locked: set[Path] = session.keep("host locks", set)
    if folder in locked or not folder.is_dir():
        yield
        return
    # The operator may have moved the work area to another disk, and left a link.
    with opened_folder(folder.resolve()) as descriptor:
        _acquire(session, descriptor, name)
        locked.add(folder)
        try:
            yield
        finally:
            locked.discard(folder)


def _acquire(session: Session, descriptor: int, name: str) -> None:
    give_up = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < give_up:
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        session.progress(Tick("Waiting for an earlier change on the host to end"))
        time.sleep(0.05)
    raise Refused(
        f"An earlier change to '{name}' is still running on its host.", "Let it finish, then run the command again."
    )


@command("host_lock.take_turn", _PATIENCE_SECONDS + MINUTE)
def take_turn(session: Session, agent: Agent, turn: str, is_new: bool, holder: str | None) -> None:
    """Become the one connection that may change the agent, until another takes the turn.

    A connection that replaces a broken one goes on with that one's turn, unless `is_new`. A `holder` gets no turn while
    another operator has the restore.
    """
    area = WorkArea(agent)
    token = area.checked(f"{_TURN}{plain_id(turn)}")

    @contextmanager
    def while_it_is_our_turn() -> Iterator[None]:
        with _locked(session, area.folder, agent.name):
            if not token.exists():
                raise Refused(
                    f"Another command has taken over the restore of '{agent.name}' on its host.",
                    f"See where it stands: lastgood restore {agent.name} --dry-run",
                )
            yield

    if is_new:
        with explained(f"work in {area.folder}"):
            durable.make_folders(area.root.parent, 0o755)
            durable.make_folders(area.folder)
            with changing(session, agent):
                if holder and (claimed := restore_claim.read(area)) and (other := claimed.restore).holder != holder:
                    raise restore_claim.held_by_another(other.agent, other.actor, other.started)
                # A rename needs no room.
                if earlier := next(area.folder.glob(f"{_TURN}*"), None):
                    os.rename(earlier, token)
                else:
                    token.touch(0o600)
    session.around_commands = while_it_is_our_turn


def keep_reserve(folder: Path) -> None:
    """Take up a little room, which `free_reserve` gives back should the disk fill."""
    if not (folder / "reserve").exists():
        durable.write(folder / "reserve", os.urandom(_RESERVE_BYTES))


def free_reserve(folder: Path) -> None:
    with suppress(OSError):
        (folder / "reserve").unlink()


@command("host_lock.set_reserve", MINUTE)
def set_reserve(session: Session, agent: Agent, is_kept: bool) -> None:
    folder = WorkArea(agent).checked()
    with explained(f"work in {folder}"):
        if is_kept:
            keep_reserve(folder)
        else:
            free_reserve(folder)
