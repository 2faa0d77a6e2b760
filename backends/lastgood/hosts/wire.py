"""Messages between two lastgood processes: four bytes of length, then MessagePack."""

from collections.abc import Callable
from typing import Protocol

import msgspec

from lastgood import errors
from lastgood.base.progress import Tick

VERSION = 2
#: The operations on a vault have a version of their own, so a vault's machine need not be upgraded with the others.
VAULT_VERSION = 1
VAULT_SCOPE = "vault."
#: The server's first words, followed by its version and a newline. What a login shell prints before is skipped.
GREETING = b"\0lastgood-wire "
MAX_MESSAGE = 512 << 20


class Request(msgspec.Struct, array_like=True):
    operation: str
    arguments: msgspec.Raw


class Working(msgspec.Struct, array_like=True, tag="working"):
    """Sent several times a second during a call, so that each side notices when the other has gone."""

    tick: Tick | None


class Result(msgspec.Struct, array_like=True, tag="result"):
    value: msgspec.Raw


class Failure(msgspec.Struct, array_like=True, tag="failure"):
    kind: str
    message: str
    hint: str

    def as_error(self) -> errors.LastgoodError:
        kinds = {kind.__name__: kind for kind in errors.LastgoodError.__subclasses__()}
        return kinds.get(self.kind, errors.LastgoodError)(self.message, self.hint)


Reply = Working | Result | Failure


class Stream(Protocol):
    """A byte stream to a serving process. Both directions raise TimeoutError when they stall."""

    def send(self, data: bytes | bytearray) -> None: ...

    def receive_into(self, buffer: memoryview) -> int: ...

    def last_words(self) -> tuple[int | None, str]:
        """The exit status and error output of a process that has ended."""

    def cut(self) -> None:
        """End it at once, from any thread. A call that is waiting then fails."""

    def close(self) -> None: ...


def frame(message: object) -> bytearray:
    buffer = bytearray(4)
    msgspec.msgpack.Encoder().encode_into(message, buffer, 4)
    buffer[:4] = (len(buffer) - 4).to_bytes(4)
    return buffer


def read_frame(receive_into: Callable[[memoryview], int], limit: int = MAX_MESSAGE) -> bytearray:
    length = int.from_bytes(_read_exactly(receive_into, 4))
    if length > limit:
        raise errors.Refused(
            f"A message of {length:,} bytes is over the limit of {limit:,}.",
            "Check that both ends run the same release of lastgood.",
        )
    return _read_exactly(receive_into, length)


def _read_exactly(receive_into: Callable[[memoryview], int], length: int) -> bytearray:
    buffer = bytearray(length)
    rest = memoryview(buffer)
    while rest:
        received = receive_into(rest)
        if not received:
            raise EOFError
        rest = rest[received:]
    return buffer


def version_of(operation: str) -> int:
    return VAULT_VERSION if operation.startswith(VAULT_SCOPE) else VERSION
