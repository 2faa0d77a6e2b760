"""The user that an agent runs as. Root reads what the agent points to with that user's rights, and no more."""

import ctypes
import errno
import os
import pwd
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

_LIBC = ctypes.CDLL(None)


@dataclass(frozen=True)
class Owner:
    uid: int
    gid: int

    @classmethod
    def of(cls, root: Path) -> "Owner":
        try:
            status = root.stat()
        except OSError:
            return cls(os.geteuid(), os.getegid())
        return cls(status.st_uid, status.st_gid)

    @property
    def has_fewer_rights(self) -> bool:
        """Whether this process is root, and the owner is not."""
        return os.geteuid() == 0 and self.uid != 0

    @property
    def home(self) -> Path:
        if self.uid != os.geteuid():
            with suppress(KeyError):
                return Path(pwd.getpwuid(self.uid).pw_dir)
        return Path.home()

    @cached_property
    def _groups(self) -> list[int]:
        """The primary one comes first. A container's user has no account here, and gets the group of its files."""
        try:
            account = pwd.getpwuid(self.uid)
        except KeyError:
            return [self.gid]
        return list(dict.fromkeys([account.pw_gid, *os.getgrouplist(account.pw_name, account.pw_gid)]))

    @contextmanager
    def rights(self) -> Iterator[None]:
        """Within the block, this thread opens files as the owner. Other threads go on writing to the vault as root."""
        if not self.has_fewer_rights:
            yield
            return
        if sys.platform != "linux":
            raise PermissionError(errno.EACCES, "on this system, only the agent's own user can read its other places")
        # The groups hold for every thread. Root has no use for its own, so they are not changed back.
        if set(os.getgroups()) != set(self._groups):
            os.setgroups(self._groups)
        group_before = _LIBC.setfsgid(self._groups[0])
        user_before = _LIBC.setfsuid(self.uid)
        try:
            # The call reports no error, but asked for an impossible id it tells the one in force.
            if _LIBC.setfsuid(-1) != self.uid:
                raise PermissionError(errno.EPERM, "this process may not take on the rights of the agent's owner")
            yield
        finally:
            _LIBC.setfsuid(user_before)
            _LIBC.setfsgid(group_before)

    def may_write(self, path: Path) -> bool:
        with suppress(PermissionError), self.rights():
            return os.access(path, os.W_OK, effective_ids=True)
        return False
