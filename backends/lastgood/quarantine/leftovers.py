"""Telling what an unfinished write has left behind from an ordinary file with a similar name."""

import functools
import mimetypes
import re
from contextlib import suppress
from pathlib import Path, PurePath

from lastgood.base.nofollow import first_bytes

_TEMPORARY_NAME = re.compile(r"(?P<target>.*)\.(?:tmp|(?P<word>temp|part|partial)|tmp(?P<token>[.-].*))", re.DOTALL)
_DATABASE_ENDINGS = (".db", ".db3", ".sqlite", ".sqlite3")
#: Python's own table lacks these, in some versions or in all.
_MORE_ENDINGS = ".md .jsonl .ndjson .json5 .toml .yaml .yml .ini .log .gz .xz .zst .docx .xlsx .odt .ogg .webp"
#: How each kind of SQLite sidecar starts, in either byte order.
_SIDECAR_STARTS = {
    "wal": (b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83"),
    "shm": (b"\x18\xe2\x2d\x00", b"\x00\x2d\xe2\x18"),
    "journal": (b"\xd9\xd5\x05\xf9\x20\xa1\x63\xd7",),
}


def only_looks_temporary(root: Path, path: PurePath) -> bool:
    """Whether a file that matches a temporary pattern is an ordinary one. A real draft is named after its target."""
    name = _TEMPORARY_NAME.fullmatch(path.name)
    if name is None:
        # A pattern for files also takes all that lies in a folder of such a name.
        return any(_TEMPORARY_NAME.fullmatch(folder) for folder in path.parent.parts)
    if name["word"]:
        return not (_has_known_ending(name["target"]) or (root / path.parent / name["target"]).is_file())
    return bool(name["token"]) and _has_known_ending(path.name)


def is_orphaned_sidecar(file: Path) -> bool:
    """Whether it is a -wal, -shm or -journal file without its database. If SQLite has emptied it, its name decides."""
    database, _, kind = file.name.rpartition("-")
    if kind not in _SIDECAR_STARTS or not database or (file.parent / database).exists():
        return False
    with suppress(OSError):
        return database.endswith(_DATABASE_ENDINGS) or first_bytes(file, 8).startswith(_SIDECAR_STARTS[kind])
    return False


def _has_known_ending(name: str) -> bool:
    return PurePath(name).suffix.lower() in _known_endings()


@functools.cache
def _known_endings() -> set[str]:
    """Python's table of file endings, and not the machine's, so that every host gives the same answer."""
    return {*mimetypes.MimeTypes().types_map[True], *_MORE_ENDINGS.split(), *_DATABASE_ENDINGS}
