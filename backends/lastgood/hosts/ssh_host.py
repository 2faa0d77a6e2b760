"""Another machine as a host, over SSH."""

import shlex
import threading
from collections.abc import Sequence
from contextlib import suppress

import paramiko

from lastgood.errors import LastgoodError, Refused, Unreachable
from lastgood.hosts import connection
from lastgood.hosts.host import Host
from lastgood.hosts.ssh_link import SshLink

# paramiko copies what is left of a buffer for each packet, so large buffers are fed in slices.
_SLICE_BYTES = 32_000
_NOT_FOUND = 127
# pipx and uv install into ~/.local/bin, which is not on the PATH of a login without a terminal.
_LAUNCHER = 'PATH="$PATH:$HOME/.local/bin"; exec "$@"'


class SshHost(Host):
    """Runs `program` on another machine for each connection. They all share one SSH login."""

    def __init__(self, destination: str, program: str, command: Sequence[str] = ("host", "serve")) -> None:
        self.place = destination
        self._command = command
        self._program = program
        self._link: SshLink | None = None
        self._dialling = threading.Lock()
        self._keys_to_skip: set[bytes] = set()

    def _start(self, *, read_only: bool) -> "ChannelStream":
        # The only text that the remote shell sees. All else travels as data on the channel.
        options = ["--audit"] if read_only else []
        words = ["sh", "-c", _LAUNCHER, "sh", self._program.removeprefix("~/"), *options, *self._command]
        with self._dialling:
            if self._link is None or not self._link.transport.is_active():
                self.close()
                self._link = SshLink(self.place, self._keys_to_skip)
            transport = self._link.transport
        try:
            return ChannelStream(transport, shlex.join(words))
        except (OSError, EOFError, paramiko.SSHException) as error:
            self.close()
            raise Unreachable(
                f"{self.place} did not start a command: {error}.",
                f"Check that 'ssh {self.place} true' works, then try again.",
            ) from error

    def switch_key(self) -> bool:
        """Log in anew with a key that has not been used yet. False, with nothing changed, if none is accepted."""
        with self._dialling:
            if self._link is None:
                return False
            used = self._keys_to_skip | {self._link.login_key}
            try:
                link = SshLink(self.place, used)
            except Refused:
                return False
            self.close()
            self._link, self._keys_to_skip = link, used
            return True

    def _why_not_started(self, status: int | None, output: str) -> LastgoodError:
        if status != _NOT_FOUND:
            return super()._why_not_started(status, output)
        return LastgoodError(
            f"lastgood is not installed on {self.place}: its shell does not find '{self._program}'.",
            "Install it there with 'pipx install WHEEL_OR_GIT_URL', from the same source as on this machine. "
            "'init --protect' and 'vault add --authorize' do that for you if you add --install. "
            "If it is installed off the PATH, give its full path with --host-program or the setting host_program, "
            "or for a vault with ?program=PATH.",
        )

    def close(self) -> None:
        if self._link:
            self._link.close()
            self._link = None


class ChannelStream:
    """A `wire.Stream` to a command on an SSH channel."""

    def __init__(self, transport: paramiko.Transport, command_line: str) -> None:
        self._transport = transport
        self._channel = transport.open_session(timeout=connection.SILENCE_SECONDS)
        self._channel.settimeout(connection.SILENCE_SECONDS)
        with Watchdog(transport):
            self._channel.exec_command(command_line)

    def send(self, data: bytes | bytearray) -> None:
        view = memoryview(data)
        with Watchdog(self._transport) as watchdog:
            for start in range(0, len(view), _SLICE_BYTES):
                self._channel.sendall(bytes(view[start : start + _SLICE_BYTES]))
                watchdog.feed()

    def receive_into(self, buffer: memoryview) -> int:
        try:
            data = self._channel.recv(len(buffer))
        except TimeoutError:
            # Whatever else uses this link would wait as long, and a later connection must dial anew.
            self._transport.close()
            raise
        buffer[: len(data)] = data
        return len(data)

    def last_words(self) -> tuple[int | None, str]:
        self._channel.status_event.wait(2)
        output = self._channel.recv_stderr(1 << 20) if self._channel.recv_stderr_ready() else b""
        status = self._channel.exit_status
        return (status if status >= 0 else None), output.decode(errors="replace")

    def cut(self) -> None:
        self._transport.close()

    def close(self) -> None:
        with suppress(OSError, EOFError), Watchdog(self._transport):
            self._channel.close()


class Watchdog:
    """Closes a link on which a write stalls. paramiko has no deadline for a full socket or an unanswered request."""

    def __init__(self, transport: paramiko.Transport) -> None:
        self._transport = transport
        self._fed = True
        self._has_fired = False
        self._finished = threading.Event()

    def feed(self) -> None:
        self._fed = True

    def __enter__(self) -> "Watchdog":
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        if self._has_fired:
            raise TimeoutError("timed out")

    def _watch(self) -> None:
        while self._fed:
            self._fed = False
            if self._finished.wait(connection.SILENCE_SECONDS):
                return
        self._has_fired = True
        self._transport.close()
