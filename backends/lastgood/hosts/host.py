"""A machine that lastgood can work on."""

from abc import ABC, abstractmethod
from typing import Self, TypeVar

from lastgood.base.home import Home
from lastgood.base.progress import Progress, silent
from lastgood.errors import LastgoodError, Refused
from lastgood.hosts.connection import Connection, NotStarted, ReadOnlyConnection
from lastgood.hosts.wire import Stream

Link = TypeVar("Link", bound=ReadOnlyConnection)


class Host(ABC):
    """Starts serving processes on one machine. Each connection has a process of its own."""

    #: How messages name the machine.
    place: str
    #: It only serves a vault, so its failures are not those of an agent's host.
    is_vault = False

    def connect(self, progress: Progress = silent) -> Connection:
        return self._connect(Connection, progress, read_only=False)

    def connect_read_only(self, progress: Progress = silent) -> ReadOnlyConnection:
        return self._connect(ReadOnlyConnection, progress, read_only=True)

    def _connect(self, kind: type[Link], progress: Progress, *, read_only: bool) -> Link:
        try:
            return kind(self._start(read_only=read_only), self.place, progress, is_vault=self.is_vault)
        except NotStarted as ended:
            failure = self._why_not_started(ended.status, ended.output.strip().rpartition("\n")[2])
        except LastgoodError as error:
            failure = error
        failure.is_host_failure = not self.is_vault
        raise failure

    @abstractmethod
    def _start(self, *, read_only: bool) -> Stream:
        """Start a serving process."""

    def _why_not_started(self, status: int | None, output: str) -> LastgoodError:
        return LastgoodError(
            f"lastgood did not start on {self.place} (exit status {status}): {output or 'it printed nothing'}.",
            "Check that it is installed there, and that it runs for this user.",
        )

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class NoHost(Host):
    """Stands in for the host of an agent that this machine follows by its vault alone."""

    place = "no host"

    def __init__(self, agent: str) -> None:
        self._agent = agent

    def _start(self, *, read_only: bool) -> Stream:
        raise Refused(f"This machine follows only the vault of '{self._agent}'.", "Ask its operator.")

    def close(self) -> None:
        """Nothing was opened."""


def open_host(home: Home, destination: str | None, program: str) -> Host:
    """The host at an SSH destination, or this machine for None. Nothing is reached until the first connection."""
    if destination is None:
        from lastgood.hosts.local_host import LocalHost

        return LocalHost(home)
    from lastgood.hosts.ssh_host import SshHost

    return SshHost(destination, program)
