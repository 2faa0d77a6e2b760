"""Finding out which user an agent belongs to, on a host where lastgood is root.

The agent can remove its root, or put a link in its place. Neither may get it the rights of anyone else.
"""

import os
import pwd
from collections.abc import Iterator
from pathlib import Path

from lastgood.base import rights
from lastgood.base.rights import User
from lastgood.base.text import printable
from lastgood.config.settings import Agent
from lastgood.errors import BadSettings, Refused

_MOST_LINKS = 40


def user_of(agent: Agent) -> User | None:
    """The user whose rights root should work with for this agent. None if the agent is root's own."""
    typed = Path(agent.root).expanduser().absolute()
    root = Path(os.path.realpath(typed))
    if agent.user:
        named = _named(agent.user, root)
        return named if named.uid else None
    owner = _owner_of(root)
    for link, planter in _links_of_users(typed):
        if owner and owner.uid != planter.uid:
            raise Refused(
                f"{printable(bytes(link))} is a link that the user {planter} can change, and it leads to "
                f"{printable(bytes(root))}, which belongs to {owner}.",
                "If the agent has planted it, remove it. Otherwise give the real path as 'root' in the settings.",
            )
        owner = owner or planter
    former = User(*agent.former_owner) if agent.former_owner else None
    if owner is None:
        # A snapshot can say anything, so it is asked last.
        nearby = (_owner_of(root.with_name(f"{root.name}.lastgood")), _owner_of(nearest_folder(root)), former)
        return next((user for user in nearby if user and user.uid), None)
    if owner.uid or not (former and former.uid):
        return owner if owner.uid else None
    if not is_vacant(root):
        raise Refused(
            f"{printable(bytes(root))} belongs to root, but in the snapshot it belongs to {former}.",
            f"Give it back to that user. If the agent is meant to run as root, set user = \"root\" for '{agent.name}'.",
        )
    return former


def user_to_propose(root: Path) -> str | None:
    """The value of `user` that `init` offers. The settings then name the user even when the root is gone."""
    owner = _owner_of(root)
    return str(owner) if owner and owner.uid and rights.is_root() else None


def is_linked_by_a_user(agent: Agent) -> bool:
    return any(_links_of_users(Path(agent.root).expanduser().absolute()))


def is_shut_out(user: User, root: Path) -> bool:
    """Whether the way to the root leads through another's folder that is closed to the user."""
    with rights.trying_as(user):
        for folder in reversed(root.parents):
            if not os.path.isdir(folder) or folder.stat().st_uid == user.uid:
                return False
            if not os.access(folder, os.X_OK):
                return True
    return False


def is_vacant(root: Path) -> bool:
    """Whether this is an empty folder of root's, such as Docker makes where the source of a mount is missing."""
    owner = _owner_of(root)
    return owner is not None and owner.uid == 0 and root.is_dir() and set(os.listdir(root)) <= {"lost+found"}


def nearest_folder(root: Path) -> Path:
    return next(folder for folder in root.parents if os.path.lexists(folder))


def _named(name: str, root: Path) -> User:
    uid, _, gid = name.partition(":")
    if uid.isdigit():
        owner = _owner_of(root)
        usual_gid = owner.gid if owner and owner.uid == int(uid) else int(uid)
        return User(int(uid), int(gid) if gid else usual_gid)
    try:
        account = pwd.getpwnam(name)
    except KeyError:
        raise BadSettings(
            f"The agent's user, '{name}', has no account on {os.uname().nodename}.",
            "Make that account, or change 'user' in the settings.",
        ) from None
    return User(account.pw_uid, account.pw_gid)


def _owner_of(path: Path) -> User | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    return User(status.st_uid, status.st_gid)


def _links_of_users(path: Path) -> Iterator[tuple[Path, User]]:
    """The links on the way to a path that someone other than root has made or can replace, each with that user."""
    reached, ahead, links = Path("/"), list(path.parts), 0
    while ahead and links < _MOST_LINKS:
        step = Path(os.path.normpath(reached / ahead.pop(0)))
        if not os.path.islink(step):
            reached = step
            continue
        links += 1
        ahead[:0] = step.readlink().parts
        status = step.lstat() if step.lstat().st_uid else reached.stat()
        if status.st_uid:
            yield step, User(status.st_uid, status.st_gid)
