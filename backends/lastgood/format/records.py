"""A signed record: one line of JSON, then one line with the Ed25519 signature of that line in base64."""

import base64
import binascii
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, ClassVar, TypeVar

import msgspec

from lastgood.crypto import signing
from lastgood.errors import require_format

FORMAT = 2
MAX_RECORD_BYTES = 4 << 20

Digest = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]
Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]


class Header(msgspec.Struct, frozen=True, kw_only=True):
    """The fields that every record of every format has."""

    format: int = FORMAT
    kind: str
    agent: str
    seq: Annotated[int, msgspec.Meta(ge=1)]
    previous: Digest | None
    time: Annotated[datetime, msgspec.Meta(tz=True)]
    signer: str

    KIND: ClassVar[str]


Record = TypeVar("Record", bound=Header)


class Invalid(Exception):
    """A record fails a check. The message completes the words "The record"."""


def sign(record: Header, secret: bytes) -> bytes:
    body = msgspec.json.encode(record)
    return _joined(body, signing.sign(secret, body))


def open_record(data: bytes, kind: type[Record], agent: str, seq: int, trusts: Callable[[str], bool]) -> Record:
    """Check a record's signature and its place in the log, and parse it. `trusts` is asked about its signer."""
    body, _, rest = data.partition(b"\n")
    try:
        header = msgspec.json.decode(body, type=Header)
        signature = base64.b64decode(rest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, binascii.Error):
        raise Invalid("cannot be read") from None
    if data != _joined(body, signature) or not signing.verifies(header.signer, body, signature):
        raise Invalid("was changed after it was signed")
    if not trusts(header.signer):
        raise Invalid("is signed by a key that the key log does not allow")
    # Only now: a stranger's record must not be able to lock us out by claiming a newer format.
    require_format(f"The {kind.KIND} record {seq} of '{agent}'", header.format, FORMAT)
    if (header.kind, header.agent) != (kind.KIND, agent):
        raise Invalid("belongs to another log or agent")
    if header.seq != seq:
        raise Invalid(f"is out of order: it was signed as number {header.seq}")
    if not 1970 <= header.time.year <= 9000:
        raise Invalid("has an impossible date")
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Invalid(f"is malformed: {error}") from None


def _joined(body: bytes, signature: bytes) -> bytes:
    return b"%s\n%s\n" % (body, base64.b64encode(signature))
