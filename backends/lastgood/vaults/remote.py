"""A vault that another lastgood process opens for us."""

import threading
from collections.abc import Callable, Sequence
from typing import Generic

from lastgood.errors import Unreachable
from lastgood.hosts.base import Link
from lastgood.hosts.connection import Connection
from lastgood.hosts.operations import MINUTE, R, Session, command, query
from lastgood.vaults.base import Stored, Vault, VaultReader
from lastgood.vaults.folder import FolderVault

_BATCH = 200


def _served(session: Session, path: str, agent: str) -> Vault:
    opener: Callable[[str, str], Vault] = session.keep("open vault", lambda: FolderVault)
    return opener(path, agent)


@query("vault.listing", 10 * MINUTE)
def _listing(session: Session, path: str, agent: str) -> list[Stored]:
    return _served(session, path, agent).listing()


@query("vault.read", 10 * MINUTE)
def _read(session: Session, path: str, agent: str, name: str) -> bytes:
    return _served(session, path, agent).read(name)


@query("vault.read_many", 10 * MINUTE)
def _read_many(session: Session, path: str, agent: str, names: list[str]) -> dict[str, bytes]:
    return _served(session, path, agent).read_many(names)


@command("vault.prepare", MINUTE)
def _prepare(session: Session, path: str, agent: str) -> None:
    _served(session, path, agent).prepare()


@command("vault.create", 10 * MINUTE)
def _create(session: Session, path: str, agent: str, name: str, data: bytes) -> None:
    _served(session, path, agent).create(name, data)


class RemoteReader(VaultReader, Generic[Link]):
    def __init__(self, address: str, path: str, agent: str, connect: Callable[[], Link]) -> None:
        self.address = address
        self._where = path, agent
        self._connect = connect
        self._connection: Link | None = None
        self._connecting = threading.Lock()

    def listing(self) -> list[Stored]:
        return self._use(lambda link: link.ask(_listing, *self._where))

    def read(self, name: str) -> bytes:
        return self._use(lambda link: link.ask(_read, *self._where, name))

    def read_many(self, names: Sequence[str]) -> dict[str, bytes]:
        def read_all(link: Link) -> dict[str, bytes]:
            found: dict[str, bytes] = {}
            for start in range(0, len(names), _BATCH):
                found |= link.ask(_read_many, *self._where, list(names[start : start + _BATCH]))
            return found

        return self._use(read_all)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _use(self, call: Callable[[Link], R]) -> R:
        with self._connecting:
            link = self._connection = self._connection or self._connect()
        try:
            return call(link)
        except Unreachable:
            with self._connecting:
                if self._connection is link:
                    self.close()
            raise


class RemoteVault(RemoteReader[Connection], Vault):
    def prepare(self) -> None:
        self._use(lambda link: link.run(_prepare, *self._where))

    def create(self, name: str, data: bytes) -> None:
        self._use(lambda link: link.run(_create, *self._where, name, data))
