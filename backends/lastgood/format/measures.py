"""The measures of a state's own parts, and its faults, as they stand in a snapshot's record.

The record is clear text, so a part goes by a keyed hash of its name. A host that was reset can still compare with it.
"""

import os
from collections.abc import Iterable
from enum import IntEnum, StrEnum
from typing import NamedTuple

import msgspec
from blake3 import blake3

from lastgood.base.text import printable
from lastgood.format.records import Count
from lastgood.format.tree import Placed

SAMPLE_DIGITS = 6
#: So many lines, rows or files are compared with each other to tell a part's variety.
COMPARED, _FEWEST_COMPARED = 32, 8
#: That of a part with too few to tell. It is neither varied nor uniform.
UNKNOWN_VARIETY = 50
#: The `content` of a file that is just as the agent seeds it.
TEMPLATE = "template"


class PartKind(StrEnum):
    """In the order in which they are compared: a part comes before those that may only repeat what it says."""

    DATABASE = "database"
    TABLE = "table"
    COLUMN = "column"
    SCHEDULE = "schedule"
    FILE = "file"
    REPOSITORY = "git"
    FOLDER = "folder"


class Form(IntEnum):
    """How much sense could be made of a part. One that sinks on this scale has become unreadable."""

    BYTES = 0
    TEXT = 1
    PARSED = 2


class Shape(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What ordinary life never lowers in a database."""

    version: int
    columns: Count = 0
    #: The sum of its AUTOINCREMENT counters.
    counters: Count = 0


class Measure(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """How much one part holds, in figures that can be compared from one snapshot to the next."""

    kind: PartKind
    #: Its rows, files, commits, entries or values.
    count: Count = 0
    bytes: Count = 0
    #: The settings name it, so it counts however small it is, and may not simply go.
    is_vital: bool = False
    form: Form = Form.PARSED
    #: Hashes of a few of its lines, rows or files. They tell what came back from what merely grew again.
    samples: str = ""
    #: A hash of all of it.
    content: str = ""
    #: The database, table or folder that it belongs to.
    parent: str = ""
    #: For a file: the start of its content's id, so that an unchanged one is not read again.
    #: For a folder that the agent prunes: hashes of the names of its newest files.
    marker: str = ""
    #: For a folder: the bytes of its largest file.
    largest: Count = 0
    #: Where its oldest and its newest item stand: their rowids, or the seconds at which they were last changed.
    span: tuple[int, int] | None = None
    #: How many in a hundred of its first lines, rows or files differ from the others.
    variety: Count = UNKNOWN_VARIETY
    shape: Shape | None = None


def variety_of(distinct: int, looked_at: int) -> int:
    return 100 * distinct // looked_at if looked_at >= _FEWEST_COMPARED else UNKNOWN_VARIETY


def each_hash(joined: str) -> set[str]:
    return {joined[at : at + SAMPLE_DIGITS] for at in range(0, len(joined), SAMPLE_DIGITS)}


class Inventory(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The measures of all the agent's own parts in one state, by part id."""

    parts: dict[str, Measure] = {}
    #: Bystanders' files too, so that a folder which has moved can be told from one that has gone.
    all_files: Count = 0
    #: The own files that were changed last, with the second of that change.
    newest: dict[str, int] = {}
    #: The places that the agent needs, and that are not there.
    missing: tuple[str, ...] = ()


class Reason(StrEnum):
    """Why a snapshot is suspect. It stands in the clear-text record, so it names nothing."""

    NO_ROOT = "the root is missing"
    EMPTY_ROOT = "the root is empty"
    REQUIRED = "something required is missing"
    CORRUPT = "a database is corrupt"
    LOCKED = "a database could not be read"
    NO_HEADER = "a database has lost its header"
    INCOMPLETE = "a part could not be saved whole"
    RESTORING = "a restore was under way"
    NO_PLACE = "a place is missing"
    FILES = "many files are gone"
    CONTENT = "a file is gone or has lost its content"
    UNREADABLE = "a part has become unreadable"
    RESET = "a file was reset"
    OVERWRITTEN = "a part holds the same content over and over"
    ROWS = "many rows are gone"
    SCHEDULE = "a schedule was emptied"
    HISTORY = "git history is gone"
    SCHEMA = "a schema went backwards"
    ROLLED_BACK = "the host went back to an earlier state"
    UNRESOLVED = "an earlier loss is neither undone nor accepted"


#: These are about one backup, and leave it blind to some parts. All others are losses, which stand until they are
#: undone or accepted.
ABOUT_ONE_BACKUP = (
    Reason.NO_ROOT,
    Reason.EMPTY_ROOT,
    Reason.REQUIRED,
    Reason.CORRUPT,
    Reason.LOCKED,
    Reason.NO_HEADER,
    Reason.INCOMPLETE,
    Reason.RESTORING,
)
#: These say that a part could not be read, and nothing of what it holds.
NOT_DAMAGE = (Reason.LOCKED, Reason.INCOMPLETE, Reason.RESTORING)
#: These cannot be put down to some parts.
OF_THE_WHOLE_STATE = (Reason.NO_ROOT, Reason.EMPTY_ROOT, Reason.UNRESOLVED)
#: No person's word makes such a snapshot fit to restore.
BEYOND_ACCEPTANCE = (Reason.NO_ROOT, Reason.CORRUPT, Reason.NO_HEADER, Reason.RESTORING)


class Fault(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One reason why a snapshot is suspect, and the part that it concerns."""

    part: str
    reason: Reason
    #: The snapshot that first had it. Later ones repeat it unchanged, so one acceptance covers them all.
    since: Count
    kind: PartKind | None = None
    #: What fell, such as "row" or "byte", from its high-water mark to what was left.
    unit: str = ""
    before: int = 0
    after: int = 0
    is_gone: bool = False
    #: The snapshot with the high-water mark, and then the last one before the loss. Expiry keeps them.
    holders: tuple[Count, ...] = ()

    @property
    def key(self) -> str:
        return f"{self.part}:{self.since}:{self.reason.name}"


class PartName(NamedTuple):
    """A part's name in the clear."""

    #: From the root. The root's own is empty.
    path: bytes
    #: A table, or TABLE.COLUMN.
    within: str = ""

    def __str__(self) -> str:
        return printable(f"{self.within} in {os.fsdecode(self.path)}" if self.within else self.path or ".")


class PartIds:
    """Gives parts their ids, and remembers the names that it has been told."""

    def __init__(self, block_key: bytes, known: dict[str, PartName] | None = None) -> None:
        self.names = dict(known or {})
        self._key = blake3(block_key, derive_key_context="lastgood 1 measures").digest()

    def peek(self, path: bytes, within: str = "") -> str:
        """The id of a part, without remembering its name."""
        return self.hash(path + b"\0" + within.encode(), 16)

    def of(self, path: bytes, within: str = "") -> str:
        """The id of a part. Its name is remembered."""
        self.names[part := self.peek(path, within)] = PartName(path, within)
        return part

    def learn(self, entries: Iterable[Placed]) -> None:
        """Remember the name of each part that a snapshot with these entries may have."""
        for placed in entries:
            self.of(placed.path)
            if facts := placed.entry.database:
                for table in (*facts.rows, *facts.searchable):
                    self.of(placed.path, table)
                    for column in facts.columns.get(table, ()):
                        self.of(placed.path, f"{table}.{column}")

    def hash(self, data: bytes, digits: int = SAMPLE_DIGITS) -> str:
        return blake3(data, key=self._key).hexdigest(digits // 2)


class Flaw(NamedTuple):
    """What reading a part in full has found. Its words quote nothing of the part's content."""

    problem: str
    #: The agent lives with it.
    is_blemish: bool = False
