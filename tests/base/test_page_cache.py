"""The advice that lastgood gives the kernel, and that a database's copy keeps its bytes."""

import os
import sys
from contextlib import closing

import apsw
import pytest

from lastgood.base import page_cache
from lastgood.state.databases import sqlite_files
from support import trees

MIB = 1 << 20
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux is given advice on its page cache.")


def make(path, *pragmas, blob_bytes):
    connection = apsw.Connection(str(path))
    for pragma in pragmas:
        connection.execute(f"PRAGMA {pragma}").fetchall()
    connection.execute("CREATE TABLE notes (body); INSERT INTO notes VALUES (randomblob(?))", (blob_bytes,))
    return closing(connection)


@pytest.mark.parametrize("page_size", [512, 4096, 65536])
@pytest.mark.parametrize("pragma", ["journal_mode = DELETE", "journal_mode = WAL", "auto_vacuum = FULL"])
@pytest.mark.parametrize("blob_bytes", [1, 3 * MIB])
def test_a_copy_has_the_bytes_of_a_plain_backup_as_older_snapshots_do(tmp_path, page_size, pragma, blob_bytes):
    with make(tmp_path / "live", f"page_size = {page_size}", pragma, blob_bytes=blob_bytes) as live:
        with closing(apsw.Connection(str(tmp_path / "plain"))) as plain, plain.backup("main", live, "main") as backup:
            backup.step(-1)
        with sqlite_files.consistent_copy(tmp_path / "live", tmp_path / "copy") as copy:
            assert copy.read_bytes() == (tmp_path / "plain").read_bytes()
            assert not list(tmp_path.glob("copy-*"))


@linux_only
def test_advice_that_fails_is_no_failure(site, monkeypatch):
    def refuse(*_):
        raise OSError("not on this file system")

    site.write({"large enough for advice": trees.noise(MIB)})
    monkeypatch.setattr(os, "posix_fadvise", refuse)
    site.quick_backup()
    assert trees.picture(site.extract()) == trees.picture(site.root)


def test_a_large_database_is_copied_whole(tmp_path):
    with make(tmp_path / "live", blob_bytes=40 * MIB) as live:
        expected = live.execute("SELECT body FROM notes").get
    with (
        sqlite_files.consistent_copy(tmp_path / "live", tmp_path / "copy") as copy,
        sqlite_files.reading_copy(copy) as connection,
    ):
        assert connection.execute("SELECT body = ? FROM notes", (expected,)).get == 1


@pytest.mark.parametrize("count", [0, 1, 40])
def test_each_file_is_asked_for_once_and_some_way_before_its_turn(tmp_path, monkeypatch, count):
    paths, asked = [b"%d" % number for number in range(count)], []
    monkeypatch.setattr(page_cache, "read_ahead", asked.append)
    turns = [(path, len(asked)) for path in page_cache.files_in_turn(tmp_path, paths)]
    assert turns == [(path, min(count, number + page_cache.AHEAD_FILES)) for number, path in enumerate(paths)]
    assert asked == [bytes(tmp_path / path.decode()) for path in paths]


@linux_only
def test_a_backup_drops_its_packs_from_the_cache_and_none_of_the_agents_files(site, monkeypatch):
    dropped = set()
    site.write({"warm": trees.noise(MIB), "small": b"note"})

    def advise(descriptor, offset, length, advice):
        if advice == os.POSIX_FADV_DONTNEED:
            dropped.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "posix_fadvise", advise)
    with site.in_process() as backup:
        backup()
    assert dropped == {site.packs()[0].stat().st_ino}
