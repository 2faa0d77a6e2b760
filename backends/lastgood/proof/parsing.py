"""Whether a JSON, JSONL or configuration file parses."""

import json
import tomllib
from collections.abc import Callable
from pathlib import Path

import msgspec

from lastgood.text import printable

#: A larger document would take too much memory. JSONL is read line by line, at any size.
_LARGEST_DOCUMENT_BYTES = 64 << 20


def _json(data: bytes) -> None:
    try:
        msgspec.json.decode(data, type=msgspec.Raw)
    except msgspec.DecodeError:
        # Slower, but it takes all that agents write: NaN, a byte order mark, half a surrogate pair.
        json.loads(data)


def _json5(data: bytes) -> None:
    import json5

    try:
        _json(data)
    except ValueError:
        # Far slower, so it only sees what is not plain JSON.
        json5.loads(data.decode("utf-8-sig"))


def _toml(data: bytes) -> None:
    tomllib.loads(data.decode("utf-8-sig"))


def _yaml(data: bytes) -> None:
    import yaml

    try:
        # Events only: nothing is built, so no tag runs and no alias expands.
        for _ in yaml.parse(data, yaml.SafeLoader):
            pass
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None


_PARSERS: dict[str, Callable[[bytes], None]] = {
    ".json": _json,
    ".json5": _json5,
    ".toml": _toml,
    ".yaml": _yaml,
    ".yml": _yaml,
}
_LINES = (".jsonl", ".ndjson")


def is_parsed(path: Path, size: int) -> bool:
    return path.suffix in _LINES or (path.suffix in _PARSERS and size <= _LARGEST_DOCUMENT_BYTES)


def problem_with(path: Path, *, is_json5: bool = False) -> str:
    """Empty if it parses."""
    number = 0
    try:
        with open(path, "rb") as file:
            if path.suffix in _PARSERS:
                _PARSERS[".json5" if is_json5 else path.suffix](file.read())
            for number, line in enumerate(file, 1):  # noqa: B007
                # A last line without its newline was still being written.
                if line.endswith(b"\n") and not line.isspace():
                    _json(line)
    except (ValueError, RecursionError) as error:
        return printable(f"line {number} is not JSON" if number else str(error)[:200])
    except (PermissionError, FileNotFoundError):
        pass
    return ""
