"""This machine as a host.

It too is served by a process of its own. So a call that hangs on a dead mount meets its deadline, heavy work
never stalls the console, and a local restore runs the same code as a remote one.
"""

import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lastgood.base.home import Home
from lastgood.errors import explained
from lastgood.hosts import connection
from lastgood.hosts.host import Host

_BUFFER_BYTES = 4 << 20
#: Processes that were started early and wait for a connection, by their home.
_WAITING: dict[Home, list["ProcessStream"]] = {}


@contextmanager
def started_early(home: Home, *modules: str, count: int = 1) -> Iterator[None]:
    """For a program that has yet to import the engine. Its next helpers import `modules` meanwhile, on another core."""
    _WAITING[home] = [_start_server(home, "write", *modules) for _ in range(count)]
    try:
        yield
    finally:
        for unused in _WAITING.pop(home):
            unused.cut()
            unused.close()


def _start_server(home: Home, mode: str, *modules: str) -> "ProcessStream":
    with explained("start a helper process"):
        return ProcessStream(
            [sys.executable, "-P", "-m", "lastgood.host_server.main", mode, *map(str, home.folders), *modules]
        )


class LocalHost(Host):
    place = "this machine"

    def __init__(self, home: Home) -> None:
        self._home = home

    def _start(self, *, read_only: bool) -> "ProcessStream":
        if read_only:
            return _start_server(self._home, "read")
        with suppress(KeyError, IndexError):
            return _WAITING[self._home].pop()
        return _start_server(self._home, "write")

    def close(self) -> None:
        """Each connection ends its own process."""


class ProcessStream:
    def __init__(self, command_line: list[str]) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            for end in (self._socket, theirs):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
            # In a session of its own, Ctrl+C reaches only the caller, who then closes the stream.
            self._process = subprocess.Popen(
                command_line,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.PIPE,
                start_new_session=True,
                cwd="/",
            )
        self._socket.settimeout(connection.SILENCE_SECONDS)

    def send(self, data: bytes | bytearray) -> None:
        self._socket.sendall(data)

    def receive_into(self, buffer: memoryview) -> int:
        return self._socket.recv_into(buffer)

    def last_words(self) -> tuple[int | None, str]:
        try:
            output = self._process.communicate(timeout=2)[1]
        except (subprocess.TimeoutExpired, ValueError):
            return None, ""
        return self._process.returncode, output.decode(errors="replace")

    def cut(self) -> None:
        self._process.kill()

    def close(self) -> None:
        if self._socket.fileno() < 0:
            return
        try:
            self._socket.shutdown(socket.SHUT_RDWR)
            self._process.wait(timeout=2)
        except (OSError, subprocess.TimeoutExpired):
            self._process.kill()
        finally:
            self._socket.close()
            self.last_words()
