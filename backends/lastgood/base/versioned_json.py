"""JSON documents that carry a format version."""

from pathlib import Path
from typing import TypeVar

import msgspec

from lastgood.base import durable
from lastgood.errors import Damaged, explained, require_format

FORMAT = 1


class Versioned(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT


Document = TypeVar("Document", bound=Versioned)


def decode(data: bytes, kind: type[Document], what: str, hint: str) -> Document:
    """Parse a document, and refuse a newer format. `what` names it in an error, and `hint` says what to do then."""
    try:
        require_format(what, msgspec.json.decode(data, type=Versioned).format, FORMAT)
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Damaged(f"{what} cannot be read: {error}.", hint) from error


def load(path: Path, kind: type[Document], hint: str) -> Document | None:
    """Read a document from a file. None if there is no such file."""
    with explained(f"read {path}"):
        try:
            data = path.read_bytes()
        except FileNotFoundError:
            return None
    return decode(data, kind, str(path), hint)


def load_if_sound(path: Path, kind: type[Document]) -> Document | None:
    """Like `load`, for a document that its reader can do without: a damaged one gives None too."""
    try:
        return load(path, kind, "")
    except Damaged:
        return None


def save(path: Path, document: Versioned) -> None:
    with explained(f"write {path}"):
        durable.make_folders(path.parent)
        durable.write(path, msgspec.json.format(msgspec.json.encode(document)) + b"\n")
