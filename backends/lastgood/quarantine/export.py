"""A quarantine entry, copied to this machine, with whatever its damaged databases still hold."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

from lastgood.base import text
from lastgood.base.progress import Progress, counter
from lastgood.config.settings import Agent
from lastgood.extract import extraction
from lastgood.extract.tree_writer import Piece, TreeWriter
from lastgood.format.tree import Placed
from lastgood.hosts.connection import ReadOnlyConnection
from lastgood.live.losses import examine_stopped
from lastgood.quarantine import inspection
from lastgood.state.databases import salvage, sqlite_files

_BATCH_BYTES = 8 << 20


class Export(msgspec.Struct, frozen=True, kw_only=True):
    destination: str
    files: int
    #: For each file of rescued rows: how many of each table.
    salvaged: dict[str, dict[str, int]]

    def lines(self) -> Iterator[str]:
        yield f"Copied {text.count(self.files, 'file')} to {self.destination}."
        for path, tables in self.salvaged.items():
            rescued = [f"{name} ({rows:,})" for name, rows in tables.items() if rows]
            yield f"Salvaged into {path}: {text.some(rescued, 30) or 'nothing'}."


def export(host: ReadOnlyConnection, agent: Agent, entry_id: str, destination: Path, progress: Progress) -> Export:
    entries = host.ask(inspection.files, agent, entry_id)
    advance = counter(progress, "Copying", sum(one.entry.content.size for one in entries))

    def write(writer: TreeWriter) -> None:
        for batch in _batches(entries):
            read = host.ask(
                inspection.read, agent, entry_id, [(entries[number].path, at, size) for number, at, size in batch]
            )
            advance(sum(map(len, read)))
            paired = zip(batch, read, strict=False)
            writer.write([Piece(number, at, memoryview(data)[:size]) for (number, at, size), data in paired])

    destination, _ = extraction.write_out(entries, write, destination)
    files = [destination / os.fsdecode(one.path) for one in entries if one.entry.has_bytes]
    salvaged = {text.printable(bytes(target)): rows for file in files for target, rows in _salvaged(file, destination)}
    return Export(destination=text.printable(bytes(destination)), files=len(files), salvaged=salvaged)


def _batches(entries: list[Placed]) -> Iterator[list[tuple[int, int, int]]]:
    batch, total = [], 0
    for number, one in enumerate(entries):
        for at in range(0, one.entry.content.size if one.entry.has_bytes else 0, _BATCH_BYTES):
            batch.append((number, at, min(_BATCH_BYTES, one.entry.content.size - at)))
            total += batch[-1][2]
            if total >= _BATCH_BYTES:
                yield batch
                batch, total = [], 0
    yield batch


def _salvaged(file: Path, destination: Path) -> Iterator[tuple[Path, dict[str, int]]]:
    target = file.with_name(f"{file.name}.salvaged")
    is_candidate = os.access(file, os.R_OK) and (sqlite_files.is_database(file) or sqlite_files.is_named_like_one(file))
    if is_candidate and file.stat().st_size >= 512 and not os.path.lexists(target):
        with tempfile.TemporaryDirectory(dir=destination) as folder:
            copy = sqlite_files.copy_stopped(file, Path(folder, "copy"))
            if examine_stopped(copy, Path(folder))[0] is None:
                yield target, salvage.salvage(copy, target)
