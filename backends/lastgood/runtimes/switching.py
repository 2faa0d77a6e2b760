"""For agents whose switches lie in their configuration: changing a file for a while, and then putting it back exactly.

Beside the file lies a note with its original text and each change. When the last change is lifted, the original comes
back with its comments. What someone else edits meanwhile is kept.
"""

import copy
import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from lastgood import durable, stored
from lastgood.errors import LastgoodError
from lastgood.recovery.work_area import copy_owner
from lastgood.state.owner import Owner

#: The keys that lead to a value, and that value.
Change = tuple[tuple[str, ...], Any]
_NOTE = ".lastgood-closed"
_MARK = "# while lastgood restores"


class _Note(stored.Versioned, frozen=True, kw_only=True):
    #: None if there was no such file.
    original: str | None
    link: str | None
    #: The original has been edited since the link was replaced.
    is_edited: bool = False
    closed: dict[str, list[Change]] = {}

    @property
    def changes(self) -> list[Change]:
        return [change for changes in self.closed.values() for change in changes]


class Switchboard(ABC):
    def __init__(self, file: Path) -> None:
        self._file = file
        self._note_file = file.with_name(file.name + _NOTE)

    @abstractmethod
    def _with(self, original: str, changes: list[Change]) -> str: ...

    @abstractmethod
    def _without(self, current: str, original: str, changes: list[Change]) -> str: ...

    def original(self) -> str:
        return self._note().original or ""

    def closed(self) -> list[str]:
        return list(self._note().closed)

    def close(self, switch: str, changes: list[Change]) -> None:
        note = self._note()
        note.closed[switch] = changes
        self._save(note)
        self._write(note)

    def open(self, switch: str) -> None:
        note = self._note()
        if note.closed.pop(switch, None) is not None:
            self._write(note)
            self._save(note) if note.closed else self._note_file.unlink()

    def _note(self) -> _Note:
        current = self._file.read_bytes().decode("utf-8-sig") if self._file.exists() else None
        note = stored.load(self._note_file, _Note, f"Check the switches in {self._file} by hand, and delete it.")
        if note is None:
            return _Note(original=current, link=os.readlink(self._file) if self._file.is_symlink() else None)
        original = self._without(current or "", note.original or "", note.changes)
        return (
            note
            if original == (note.original or "")
            else msgspec.structs.replace(note, original=original, is_edited=True)
        )

    def _save(self, note: _Note) -> None:
        stored.save(self._note_file, note)
        copy_owner(self._file.parent.stat(), self._note_file)

    def _write(self, note: _Note) -> None:
        if not note.closed and (note.original is None or (note.link and self._passes_edits_on(note))):
            self._file.unlink(missing_ok=True)
            if note.link:
                self._file.symlink_to(note.link)
                copy_owner(self._file.parent.stat(), self._file)
            return
        text = self._with(note.original or "", note.changes) if note.changes else note.original or ""
        # A link is replaced and not followed, so nothing outside the root is written to.
        if self._file.exists():
            durable.rewrite(self._file, text.encode())
        else:
            durable.write(self._file, text.encode())
            copy_owner(self._file.parent.stat(), self._file)

    def _passes_edits_on(self, note: _Note) -> bool:
        """Whoever edited the file meant the one behind its link. That gets the edit, if the agent may write it."""
        if not note.is_edited:
            return True
        target, owner = (self._file.parent / (note.link or "")).resolve(), Owner.of(self._file.parent)
        if not (target.is_file() and owner.may_write(target) and owner.may_write(target.parent)):
            return False
        durable.rewrite(target, (note.original or "").encode())
        return True


class Document(Switchboard):
    """Nested tables, such as JSON or YAML."""

    def __init__(self, file: Path, parse: Callable[[str], Any], dump: Callable[[Any], str]) -> None:
        super().__init__(file)
        self._parser = parse
        self._dump = dump

    def _parse(self, text: str) -> Any:
        return (self._parser(text) if text.strip() else None) or {}

    def settings(self) -> Any:
        """As they are with everything open."""
        return self._parse(self.original())

    def is_in_force(self) -> bool:
        now = self._parse(self._file.read_text(encoding="utf-8-sig"))
        return all(value_at(now, *keys) == value for keys, value in self._note().changes)

    def _with(self, original: str, changes: list[Change]) -> str:
        document = self._parse(original)
        for keys, value in changes:
            table = document
            for key in keys[:-1]:
                table = _own_table(table, key)
            table[keys[-1]] = value
        return self._dump(document)

    def _without(self, current: str, original: str, changes: list[Change]) -> str:
        document, before = self._parse(current), self._parse(original)
        for keys, _ in changes:
            _reset(document, before, keys)
        return original if document == before else self._dump(document)


class Variables(Switchboard):
    """A .env file, in which the last line for a name wins."""

    def values(self) -> dict[str, str | None]:
        from io import StringIO

        from dotenv import dotenv_values

        return dotenv_values(stream=StringIO(self.original()), interpolate=False)

    def _with(self, original: str, changes: list[Change]) -> str:
        return original + "".join(f'\n{name}="{value}" {_MARK}' for (name,), value in changes) + "\n"

    def _without(self, current: str, original: str, changes: list[Change]) -> str:
        rest = re.sub(rf"\n.* {_MARK}", "", current)
        return original if rest.split() == original.split() else rest


def _own_table(table: dict[str, Any], key: str) -> dict[str, Any]:
    """A copy, since YAML can share one table between two keys."""
    own: dict[str, Any] = copy.copy(table.get(key) or {})
    table[key] = own
    return own


def _reset(table: Any, before: Any, keys: tuple[str, ...]) -> None:
    key, before = keys[0], before if isinstance(before, dict) else {}
    if not isinstance(table, dict) or key not in table:
        return
    if len(keys) > 1:
        _reset(table[key], before.get(key), keys[1:])
        if table[key]:
            return
    if key in before and (len(keys) == 1 or not before[key]):
        table[key] = before[key]
    elif key not in before:
        del table[key]


def value_at(document: Any, *keys: str) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def serve(actions: Mapping[str, Callable[[Path, str], str | None]]) -> None:
    """The main program of a runtime's helper. Each action gets the root and the channel."""
    try:
        said = actions[sys.argv[1]](Path(os.environ["LASTGOOD_ROOT"]), os.environ.get("LASTGOOD_CHANNEL", ""))
    except LastgoodError as error:
        sys.exit(error.message)
    except (OSError, ValueError, TypeError, AttributeError, KeyError) as error:
        sys.exit(" ".join(str(error).split()))
    print(said or "")
