"""The paths inside a state, when it is restored to another root."""

import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from lastgood.base import durable
from lastgood.live.folder_listing import describe_copy
from lastgood.runtimes.profile import profile_of
from lastgood.staging import startup_edits
from support import trees


def move_from_data_to_new(site, agent):
    files = {placed.path: placed.entry for placed in describe_copy(site.root) if placed.entry.has_bytes}
    startup_edits.prepare(agent, site.root, files, Path("/new"), "/data")


def test_a_move_leaves_alone_the_paths_that_only_end_like_the_old_root(site):
    others = "/mnt/data/a ~/data ${HOME}/data ./data https://example.org/data /data-2"
    site.write({"config.txt": f'"/data\\n/data" file:///data/a ${{STATE:-/data}} {others}'})
    site.configure(relocate=["config.txt"])
    move_from_data_to_new(site, site.operator.agent("ada"))
    assert (site.root / "config.txt").read_text() == f'"/new\\n/new" file:///new/a ${{STATE:-/new}} {others}'


def test_a_move_rewrites_the_sessions_of_openclaw_by_the_same_rule(site):
    entry = '{{"cwd": "{0}", "file": "{0}/é.jsonl", "media": "/mnt/data/a"}}'
    (file := site.root / "agents/main/agent/openclaw-agent.sqlite").parent.mkdir(parents=True)
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.execute("CREATE TABLE session_nodes (session_key, entry_json, entry_valid)")
        database.executemany("INSERT INTO session_nodes VALUES (?, ?, 1)", [(1, entry.format("/data")), (2, None)])
    edits = profile_of(site.folder, "openclaw").edits
    move_from_data_to_new(site, msgspec.structs.replace(site.operator.agent("ada"), edits=edits))
    with closing(sqlite3.connect(file)) as database:
        assert database.execute("SELECT entry_json FROM session_nodes").fetchall() == [(entry.format("/new"),), (None,)]


@pytest.mark.parametrize("is_stopped_first", [False, True])
def test_paths_are_not_rewritten_twice_when_a_move_to_below_the_old_root_is_interrupted(site, is_stopped_first):
    site.write({"config.txt": f"{site.root}/notes"})
    failing = {"name": "fails after the files are rewritten", "database": "state.db", "sql": "not SQL"}
    trees.make_database(site.root / "state.db")
    site.configure(relocate=["config.txt"], edits=[failing])
    site.backup()
    durable.remove_tree(site.root)
    site.root.mkdir()
    if is_stopped_first:
        site.restore("--to-root", site.root / "inner", "--until", "stop")
    assert "syntax error" in site.restore("--to-root", site.root / "inner", status=2).stderr
    site.configure(edits=None)
    if is_stopped_first:
        assert "Continuing stages the snapshot again" in site.restore(status=2).stderr
    site.restore()
    assert (site.root / "inner/config.txt").read_text() == f"{site.root}/inner/notes"
