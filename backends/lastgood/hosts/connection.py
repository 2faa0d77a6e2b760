"""Calling operations in a serving process, one at a time, each with a deadline."""

import threading
import time
from typing import Self, cast

import msgspec

from lastgood.base.progress import Progress, silent
from lastgood.errors import LastgoodError, Unreachable
from lastgood.hosts import wire
from lastgood.hosts.operations import Command, Operation, P, Query, R

#: A working peer speaks several times a second, so this much silence means that it or the link is gone.
SILENCE_SECONDS = 30.0
_MAX_LOGIN_TEXT = 64 << 10


class NotStarted(Exception):
    """The other side ended before it greeted us."""

    def __init__(self, status: int | None, output: str) -> None:
        self.status = status
        self.output = output


class ReadOnlyConnection:
    """A connection that can only ask queries. After one call has failed on the link, so do all later ones."""

    def __init__(self, stream: wire.Stream, place: str, progress: Progress = silent, *, is_vault: bool = False) -> None:
        self.place = place
        self._is_vault = is_vault
        self._stream = stream
        self._progress = progress
        self._one_call = threading.Lock()
        self._broken: LastgoodError | None = None
        try:
            self._await_greeting()
        except BaseException:
            stream.close()
            raise

    def ask(self, query: Query[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._call(query, query.arguments(*args, **kwargs))

    @property
    def is_broken(self) -> bool:
        return self._broken is not None

    def cut(self) -> None:
        """End the connection at once, from any thread."""
        self._stream.cut()

    def close(self) -> None:
        self._stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, operation: Operation[P, R], arguments: tuple[object, ...]) -> R:
        self._require_version(operation.name)
        with self._one_call:
            if self._broken:
                raise self._broken
            try:
                self._stream.send(wire.frame((operation.name, arguments)))
                reply = self._await_reply(operation.deadline)
                if isinstance(reply, wire.Result):
                    return cast(R, msgspec.msgpack.decode(reply.value, type=operation.types[1]))
            except (OSError, EOFError, msgspec.DecodeError, UnicodeDecodeError) as error:
                self._broken = self._lost(operation.name, error)
                self.close()
                raise self._broken from error
            except BaseException:
                # The reply is still on its way, and a later call would take it for its own.
                self._broken = Unreachable(f"The call to {self.place} was interrupted.", "Run the command again.")
                self.close()
                raise
        raise reply.as_error()

    def _await_reply(self, deadline: float) -> wire.Result | wire.Failure:
        give_up = time.monotonic() + deadline
        while time.monotonic() < give_up:
            reply: wire.Reply = msgspec.msgpack.decode(wire.read_frame(self._stream.receive_into), type=wire.Reply)
            if not isinstance(reply, wire.Working):
                return reply
            if reply.tick:
                self._progress(reply.tick)
        raise TimeoutError

    def _lost(self, doing: str, error: Exception) -> Unreachable:
        if isinstance(error, TimeoutError):
            what = "did not answer in time"
        elif isinstance(error, OSError | EOFError):
            output = self._stream.last_words()[1].strip().rpartition("\n")[2]
            what = f"was cut off ({output})" if output else "was cut off"
        else:
            what = f"gave an answer that makes no sense ({error})"
        lost = Unreachable(
            f"lastgood on {self.place} {what} during '{doing}'.",
            "Check the machine and the link, then run the command again: it continues where it stopped.",
        )
        lost.is_host_failure = not self._is_vault
        return lost

    def _await_greeting(self) -> None:
        heard = bytearray()
        byte = memoryview(bytearray(1))
        try:
            while not (heard.endswith(b"\n") and wire.GREETING in heard):
                if len(heard) > _MAX_LOGIN_TEXT or not self._stream.receive_into(byte):
                    status, output = self._stream.last_words()
                    raise NotStarted(status, output or heard[-300:].decode(errors="replace"))
                heard += byte
        except OSError as error:
            raise self._lost("start", error) from error
        self._version = heard.rpartition(wire.GREETING)[2].strip().decode(errors="replace")
        self._require_version(wire.VAULT_SCOPE)

    def _require_version(self, operation: str) -> None:
        if self._version not in (str(wire.VERSION), str(wire.version_of(operation))):
            raise LastgoodError(
                f"lastgood on {self.place} speaks protocol {self._version}, and this one speaks {wire.VERSION}.",
                "Install the same release on both machines.",
            )


class Connection(ReadOnlyConnection):
    """A connection that can also run commands."""

    def run(self, command: Command[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._call(command, command.arguments(*args, **kwargs))
