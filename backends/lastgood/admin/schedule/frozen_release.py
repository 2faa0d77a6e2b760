"""A frozen copy of lastgood for scheduled jobs, so that neither an upgrade nor a `git pull` changes them unseen."""

import hashlib
import importlib
from pathlib import Path

from lastgood import __version__
from lastgood.base import durable
from lastgood.base.home import Home

_PACKAGES = ("lastgood", "lastgood_console")


def running_files() -> dict[Path, bytes]:
    """The files of the code that is running, by their paths in site-packages."""
    files = {}
    for package in _PACKAGES:
        folder = Path(importlib.import_module(package).__path__[0])
        for file in sorted(folder.rglob("*")):
            if file.is_file() and "__pycache__" not in file.parts:
                files[file.relative_to(folder.parent)] = file.read_bytes()
    return files


def running_release() -> str:
    return _name_of(running_files())


def _name_of(files: dict[Path, bytes]) -> str:
    digests = (hashlib.sha256(bytes(path) + b"\0" + content).digest() for path, content in files.items())
    return f"{__version__}-{hashlib.sha256(b''.join(digests)).hexdigest()[:8]}"


def folder_of(home: Home, release: str) -> Path:
    return home.state / "releases" / release


def freeze(home: Home) -> str:
    """Copy the running code into the home, unless it is there already. Returns the name of that release."""
    files = running_files()
    folder = folder_of(home, _name_of(files))
    if not folder.exists():
        unfinished = folder.with_name(durable.TEMPORARY_PREFIX + folder.name)
        durable.remove_tree(unfinished)
        for path, content in files.items():
            durable.make_folders((unfinished / path).parent)
            (unfinished / path).write_bytes(content)
        durable.sync_file_system(unfinished)
        durable.rename(unfinished, folder)
    return folder.name
