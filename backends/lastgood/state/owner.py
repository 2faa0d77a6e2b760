"""The user that an agent runs as. Root reads what the agent points to with that user's rights, and no more."""

import os
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from lastgood.base import rights


@dataclass(frozen=True)
class Owner(rights.User):
    @classmethod
    def of(cls, root: Path) -> "Owner":
        if mandate := rights.mandate():
            return cls(mandate.user.uid, mandate.user.gid)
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
        is_another_user = self.uid != os.geteuid() or rights.is_taken_on()
        return Path(self.account.pw_dir) if is_another_user and self.account else Path.home()

    def rights(self) -> AbstractContextManager[None]:
        """Within the block, this thread opens files as the owner. Other threads go on writing to the vault as root."""
        return self.opening_files() if self.has_fewer_rights else nullcontext()

    def may_write(self, path: Path) -> bool:
        with suppress(PermissionError), self.rights():
            return os.access(path, os.W_OK, effective_ids=True)
        return False
