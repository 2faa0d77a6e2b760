"""Plain files as parts: texts, documents such as JSON or YAML, and schedules."""

import hashlib
import heapq
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from lastgood.config.patterns import Matcher
from lastgood.config.settings import Agent
from lastgood.format.measures import (
    COMPARED,
    TEMPLATE,
    UNKNOWN_VARIETY,
    Flaw,
    Form,
    Measure,
    PartIds,
    PartKind,
    variety_of,
)
from lastgood.state.kinds import documents

#: Of a longer file, only so much is looked at to measure it.
MEASURED_BYTES = 256 << 10
#: The lines that a restore puts into the files that an agent reads first.
RESTORE_NOTICE = re.compile(rb"\[lastgood\] On \d{4}-.{,999}?(?:(?:\n- .*){1,20}\n)?\[/lastgood\](?:\r?\n){,2}")
_SAMPLED_LINES = 4
_LINES_READ = 1000
#: JPEG, PNG, GIF, PDF, ZIP, gzip, Ogg and RIFF.
_MEDIA_STARTS = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"%PDF-", b"PK\x03\x04", b"\x1f\x8b", b"OggS", b"RIFF")
#: A job that has one of these keys, and a value for none of them, does nothing.
_WHAT_A_JOB_DOES = ("prompt", "command", "script", "message", "task", "skill", "skills")
_NOT_IN_TEXT = bytes(set(range(32)) - set(b"\t\n\r\f\x1b"))
#: A crash tears a line, and the agent skips it. More than this share of bad lines is no such accident.
_TORN_SHARE = 0.2
_TORN_LINES = 2


class PlainFiles:
    def __init__(self, agent: Agent) -> None:
        self._templates = set(agent.templates)
        self._json5 = Matcher(agent.json5)
        self._tolerated = Matcher(agent.tolerate)

    def measure(self, name: PurePath, start: bytes, size: int, ids: PartIds, *, is_vital: bool) -> Measure:
        """`start` is the file's first `MEASURED_BYTES`."""
        is_whole = size == len(start)
        without_notice = RESTORE_NOTICE.sub(b"", start, count=1)
        start, size = without_notice, size - (len(start) - len(without_notice))
        content = start.strip()
        if not (content.strip(b"\0") or (start[:1].isspace() and not is_whole)):
            return Measure(PartKind.FILE, 0, 0 if is_whole else size, is_vital, Form.BYTES)
        # A crash can leave a run of zeros in a file that is appended to. That is one torn line.
        if start.startswith(_MEDIA_STARTS):
            return Measure(PartKind.FILE, 0, size, is_vital, Form.PARSED)
        if not _is_text(content.replace(b"\0", b"") if documents.has_json_lines(name) else content):
            return Measure(PartKind.FILE, 0, size, is_vital, Form.BYTES)
        form, values = self._form_of(name, start, is_whole=is_whole)
        lines = [line for line in map(bytes.strip, content.split(b"\n", _LINES_READ)[:_LINES_READ]) if line]
        last_lines = lines[-COMPARED:]
        is_template = hashlib.sha256(content).hexdigest() in self._templates
        return Measure(
            PartKind.FILE,
            values,
            size - start.count(0),
            is_vital,
            form,
            "".join(heapq.nsmallest(_SAMPLED_LINES, map(ids.hash, set(lines)))),
            TEMPLATE if is_template else ids.hash(content, 8) if is_whole and is_vital else "",
            variety=variety_of(len(set(last_lines)), len(last_lines)) if form is Form.TEXT else UNKNOWN_VARIETY,
        )

    def is_parsed(self, name: PurePath, size: int) -> bool:
        is_known = documents.has_json_lines(name) or (documents.is_document(name) and size <= documents.LARGEST_BYTES)
        return is_known and not self._tolerated.file(str(name))

    def flaws(self, name: PurePath, file: Path) -> Iterator[Flaw]:
        """For a file that `is_parsed`. One that cannot be opened is the concern of whoever reads it back."""
        with suppress(OSError), open(file, "rb") as opened:
            if documents.has_json_lines(name):
                yield from _flaws_of_lines(opened)
                return
            data = opened.read()
            try:
                documents.load(name, data, is_json5=self._json5.file(str(name)))
            except documents.MalformedDocument as error:
                yield Flaw(f"does not parse ({error})", is_blemish=_is_json_with_comments(name, data))

    def _form_of(self, name: PurePath, start: bytes, *, is_whole: bool) -> tuple[Form, int]:
        """With the number of its values, if it is a document."""
        if not self.is_parsed(name, 0):
            return Form.TEXT, 0
        if documents.has_json_lines(name):
            flaws = _flaws_of_lines(iter(start.splitlines(keepends=True)))
            return Form.PARSED if all(flaw.is_blemish for flaw in flaws) else Form.TEXT, 0
        if not is_whole:
            return Form.PARSED, 0
        try:
            return Form.PARSED, documents.count_values(
                documents.load(name, start, is_json5=self._json5.file(str(name)))
            )
        except documents.MalformedDocument:
            return Form.TEXT, 0


def is_spoilt_text(name: PurePath, start: bytes) -> bool:
    """Whether a file that is named like a text is none. One in UTF-16 starts with its mark."""
    return name.suffix in (".md", ".txt") and not _is_text(start) and not start.startswith((b"\xff\xfe", b"\xfe\xff"))


def _is_text(data: bytes) -> bool:
    """Random bytes have one control character in ten. A few zeroed bytes, as a crash leaves them, are borne."""
    return len(data.translate(None, _NOT_IN_TEXT)) >= 0.95 * len(data)


def _flaws_of_lines(lines: Iterator[bytes]) -> list[Flaw]:
    torn, torn_bytes, all_bytes = [], 0, 0
    for number, line in enumerate(lines, 1):
        all_bytes += len(line)
        # A last line without its newline was still being written.
        if line.endswith(b"\n") and not line.isspace() and not documents.is_json(line):
            torn.append(number)
            torn_bytes += len(line)
    if not torn:
        return []
    if len(torn) == 1:
        return [Flaw(f"has a torn line (line {torn[0]} is not JSON)", is_blemish=True)]
    is_blemish = len(torn) <= _TORN_LINES or torn_bytes <= _TORN_SHARE * all_bytes
    return [Flaw(f"has {len(torn):,} lines that are not JSON, from line {torn[0]} on", is_blemish)]


def _is_json_with_comments(name: PurePath, data: bytes) -> bool:
    """Many programs read those, whatever the file is called."""
    if name.suffix == ".json" and len(data) <= MEASURED_BYTES:
        with suppress(documents.MalformedDocument):
            documents.load(name, data, is_json5=True)
            return True
    return False


def jobs_in(name: PurePath, data: bytes) -> int:
    """In a document: the list itself, a usual key, the longest list, or the objects. Otherwise: the lines."""
    if not documents.is_document(name):
        return sum(bool(line.strip()) and not line.lstrip().startswith(b"#") for line in data.splitlines())
    try:
        document = documents.load(name, data)
    except documents.MalformedDocument:
        return 0
    return sum(not _is_hollow(job) for job in _list_of_jobs(document))


def _list_of_jobs(document: Any) -> list[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else []
    for key in ("jobs", "tasks", "schedules", "crons", "entries"):
        if isinstance(jobs := document.get(key), list | dict):
            return list(jobs.values() if isinstance(jobs, dict) else jobs)
    lists = [value for value in document.values() if isinstance(value, list)]
    tables = [value for value in document.values() if isinstance(value, dict)]
    return max(lists, key=len) if lists else [job for table in tables for job in table.values()]


def _is_hollow(job: object) -> bool:
    values = [job[key] for key in _WHAT_A_JOB_DOES if key in job] if isinstance(job, dict) else []
    return bool(values) and not any(values)
