"""The quarantine."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from lastgood.base import durable
from lastgood.state.databases.salvage import salvage
from support import rich_state, trees
from support.trees import sql


@pytest.fixture
def entry(site):
    rich_state.fill(site)
    site.backup()
    sql(site.root / "state.db", "INSERT INTO messages (body) VALUES (?)", "only in quarantine " * 2000)
    site.write({"newer.md": "x"})
    site.restore()
    return site.quarantine()[0]


def test_an_entry_has_its_facts_and_is_readable_with_every_database_and_label_lost(site, entry):
    site.run("quarantine", "note", "ada", entry.id, "looked at")
    found = site.run("--audit", "quarantine", "inspect", "ada", entry.id, "--json").json
    assert (found["entry"]["source"].endswith(str(site.root)), found["databases"]) == (
        True,
        {"state.db": "version 7, 204 rows"},
    )
    assert found["hashes"]["newer.md"] == trees.picture(Path(entry.path))["newer.md"][2]
    assert "looked at" in found["entry"]["notes"][0]
    assert "200 rows now, 201 in the entry" in site.run("--audit", "quarantine", "compare", "ada", entry.id).stdout
    Path(entry.path, "newer.md").write_text("tampered")
    assert "Changed since it came in: newer.md" in site.run("quarantine", "inspect", "ada", entry.id, status=1).stdout
    for lost in (*site.machine.home.state.glob("*.db"), Path(entry.path).with_name("entry.json")):
        lost.unlink()
    durable.remove_tree(site.vault)
    assert site.run("quarantine", "list", "ada", "--json").json[0]["path"] == entry.path


def test_export_copies_it_whole_and_salvages_a_damaged_database(site, entry):
    trees.zero_page(Path(entry.path, "state.db"), "messages")
    before, out = trees.picture(Path(entry.path)), site.folder / "out"
    assert "messages (201)" in site.run("quarantine", "export", "ada", entry.id, out).stdout
    assert trees.picture(Path(entry.path)) == before
    assert trees.picture(out).items() > before.items()
    assert sql(out / "state.db.salvaged", "SELECT body FROM messages WHERE id = 201") == [
        ("only in quarantine " * 2000,)
    ]


def test_salvage_keeps_every_type_leaves_deleted_rows_out_and_survives_a_lost_header(tmp_path):
    path, values = tmp_path / "a.db", (-1, 0, 1, 1 << 40, -(1 << 63), 1.5, "é", b"\0", None)
    sql(path, f"CREATE TABLE t ({', '.join(f'c{n}' for n in range(len(values)))})")
    sql(path, "CREATE TABLE keyed (k PRIMARY KEY, v) WITHOUT ROWID")
    sql(path, "INSERT INTO keyed VALUES (1, 2)")
    sql(path, f"INSERT INTO t VALUES ({', '.join('?' * len(values))})", *values)
    sql(path, "CREATE TABLE gone AS WITH n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 5000) SELECT i FROM n")
    sql(path, "DROP TABLE gone")
    assert salvage(path, tmp_path / "whole") == {"t": 1, "keyed": 1}
    with open(path, "r+b") as file:
        file.write(bytes(100))
    salvage(path, tmp_path / "headless")
    assert sql(tmp_path / "headless", "SELECT * FROM t") == [values]


def test_reinstate_goes_through_the_same_steps_and_leaves_the_entry(site, entry):
    site.run("quarantine", "reinstate", "ada", entry.id, "--migrate", "touch migrated", "--confirm", "ada")
    assert sql(site.root / "state.db", "SELECT count(*) FROM messages") == [(201,)]
    assert all((site.root / name).exists() for name in ("newer.md", ".env", "migrated"))
    assert len(site.quarantine()) == 2
    (site.root / ".env").unlink()
    again = site.run("quarantine", "reinstate", "ada", entry.id, "--until", "restore", "--confirm", "ada", status=1)
    assert "Only the entry has the credentials .env" in again.stdout


def test_purge_takes_the_typed_name_and_a_real_id(site, entry):
    site.run("quarantine", "purge", "ada", entry.id, status=2)
    site.run("quarantine", "purge", "ada", "../../state", "--confirm", "ada", status=2)
    site.run("--audit", "quarantine", "purge", "ada", entry.id, "--confirm", "ada", status=2)
    site.run("quarantine", "purge", "ada", entry.id, "--confirm", "ada")
    assert site.quarantine() == []
    assert "no longer in quarantine" in site.run("undo", "ada", "--confirm", "ada", status=2).stderr
    assert (site.root / "state.db").exists()


def test_the_sweep_tells_leftovers_from_ordinary_files_of_similar_names(site):
    with closing(sqlite3.connect(site.root / "history")) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE said (words)")
        sidecars = {f"lost-{kind}": (site.root / f"history-{kind}").read_bytes() for kind in ("shm", "wal")}
    leftovers = [
        *("jobs.json.tmp.4711", "jobs.json.tmp-x8Kq", "store.tmp.4711.9f3a", ".cron_x8kq.tmp", ".lastgood-tmp-draft"),
        *("film.mp4.part", "report.pdf.partial", "MEMORY.md.temp", "model.bin2.part", "gone.sqlite-journal"),
    ]
    ordinary = [
        *("bracket.part", "bracket.v2.part", "header.partial", "oven.temp", "letter.tmp.md", "letter.tmp.2025.md"),
        *("song.old.tmp.mp3", "draft.tmp-notes.txt", "2025.travel-journal", "the.great-wal", "site.tmp/index.html"),
        *("model.bin2", "kept.db", "kept.db-journal"),
    ]
    site.write(dict.fromkeys([*leftovers, *ordinary], "some words") | sidecars)
    for file in site.root.rglob("*"):
        os.utime(file, (0, 0))
    assert sorted(site.operator.half_published("ada")) == sorted([*leftovers, *sidecars])


def test_half_published_files_are_found_and_moved(site):
    abandoned = ["gone.db-wal", "notes/second.md.tmp"]
    site.write(dict.fromkeys([*abandoned, "fresh.tmp", "open.part"], "half"))
    for name in (*abandoned, "open.part"):
        os.utime(site.root / name, (0, 0))
    with open(site.root / "open.part"):
        assert site.run("--audit", "quarantine", "sweep", "ada", "--json", status=1).json["paths"] == abandoned
        moved = site.run("quarantine", "sweep", "ada", "--move", "--json").json["entry"]["path"]
    assert [Path(moved, name).exists() and not (site.root / name).exists() for name in abandoned] == [True, True]


SCHEMA_CHANGES = {
    "ALTER TABLE messages ADD mood": "only the live one has the column messages.mood.",
    "ALTER TABLE messages RENAME TO log": "only the live one has the table log; only the entry has the table messages.",
    "PRAGMA user_version = 8": "version 7, and 8 live.",
}


@pytest.mark.parametrize("change", SCHEMA_CHANGES)
def test_another_schema_is_told_by_what_differs(site, entry, change):
    sql(site.root / "state.db", change)
    lines = site.operator.compare_quarantine("ada", entry.id).lines("the entry")
    assert f"state.db has another schema in the entry: {SCHEMA_CHANGES[change]}" in lines
