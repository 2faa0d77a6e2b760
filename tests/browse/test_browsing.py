"""Looking into history: files, tables, differences and versions."""

import os
import subprocess
from pathlib import Path

import pytest

from lastgood.browse import contents
from support import trees
from support.console import drive
from support.machine import LASTGOOD
from support.trees import sql

ODD = b"odd [b]\x1b[2J\xff*.md"


@pytest.fixture
def lived(site):
    """Two snapshots, and a live state that has moved on."""
    trees.make_database(site.root / "state.db", rows=3)
    site.write({"drafts/plan.md": "one\ntwo\n", "gone.md": "bye", ODD: "\x1b[31mred\u202e", ".env": "KEY=1"})
    site.backup()
    site.write({"drafts/plan.md": "one\nthree\n"})
    (site.root / "gone.md").unlink()
    site.backup()
    sql(site.root / "state.db", "UPDATE messages SET body = 'edited' WHERE id = 1")
    sql(site.root / "state.db", "DELETE FROM messages WHERE id = 2")
    site.write({"drafts/plan.md": "ruined\n", "new.md": "hello"})
    return site


def test_ls_and_cat(lived):
    assert [file["path"] for file in lived.run("ls", "ada", "1", "drafts", "--json").json] == ["drafts/plan.md"]
    assert "3  messages" in lived.run("ls", "ada", "1", "state.db").stdout
    assert "odd [b]\\x1b[2J\\xff*.md" in lived.run("ls", "ada").stdout
    assert lived.run("cat", "ada", "1", os.fsdecode(ODD)).stdout == "\x1b[31mred\u202e"
    assert lived.run("cat", "ada", "1", "state.db", "--table", "messages").stdout.startswith('id=1  body="message 0')
    assert "left it out (credential)" in lived.run("cat", "ada", "1", ".env", status=2).stderr
    assert "is a folder" in lived.run("cat", "ada", "1", "drafts", status=2).stderr
    assert not list(lived.machine.home.cache.glob("copy-*"))


def test_diff_goes_down_to_lines_and_rows(lived):
    diff, diff_file = lived.operator.diff, lived.operator.diff_file
    assert [(change.path, change.change) for change in diff("ada", "1", "2")] == [
        ("drafts/plan.md", "changed"),
        ("gone.md", "removed"),
    ]
    assert {change["path"]: change["detail"] for change in lived.run("diff", "ada", "--json").json} == {
        "drafts/plan.md": "10 B → 7 B",
        "new.md": "5 B",
        "state.db": "rows: messages -1",
    }
    assert diff_file("ada", "1", "2", "drafts/plan.md") == ["@@ line 1", " one", "-two", "+three"]
    heading, edited, removed = diff_file("ada", "2", "live", "state.db")
    assert (heading, edited[:12], edited[-10:], removed[:5]) == (
        "@@ table messages",
        "~id=1  body:",
        '→ "edited"',
        "-id=2",
    )
    assert "Neither side" in lived.run("diff", "ada", "2", "live", ".env", status=2).stderr


def test_find_lists_versions_and_one_file_comes_back_alone(lived):
    versions = lived.run("find", "ada", "*.md", "--json").json["versions"]
    assert [(version["file"]["path"], version["seqs"]) for version in versions][:3] == [
        ("drafts/plan.md", [2]),
        ("drafts/plan.md", [1]),
        ("gone.md", [1]),
    ]
    assert "not confirmed" in lived.run("bring-back", "ada", "1", "drafts/plan.md", status=2).stderr
    lived.run("bring-back", "ada", "1", "drafts/plan.md", "--confirm", "ada")
    [entry] = lived.quarantine()
    assert [Path(top, "drafts/plan.md").read_text() for top in (lived.root, entry.path)] == ["one\ntwo\n", "ruined\n"]
    assert "in steps" in lived.run("bring-back", "ada", "1", "state.db", "--confirm", "ada", status=2).stderr
    lived.record(1).unlink()
    assert "could not be searched" in lived.run("find", "ada", "plan", status=1).stderr


def test_the_same_by_the_consoles_keys(lived):
    async def script(hands):
        assert "Rows: 3" in hands.screen
        await hands.press("f", "G", "enter", "enter")
        assert 'id=1 body="message 0' in hands.screen
        await hands.press("escape", "escape", "k", "enter")
        assert "\\x1b[31mred\\u202e" in hands.screen
        await hands.press("escape", "v")
        assert "1 version of" in hands.screen
        await hands.press("2", "l")
        assert "-three +ruined" in hands.screen
        await hands.press("enter")
        assert "-three +ruined" in hands.screen
        await hands.press("2", "p")
        assert "removed gone.md" in hands.screen
        await hands.press("2", "F")
        await hands.type("gone")
        await hands.press("b")
        await hands.type("ada")
        assert "gone.md is back from snapshot 1" in hands.screen

    drive(lived.operator, script)
    assert (lived.root / "gone.md").read_text() == "bye"


def test_bash_completes_agents_and_snapshots(three_snapshots):
    three_snapshots.history()
    script = f"""eval "$({LASTGOOD} completion bash)"
    for line in "lastgood dri" "lastgood drill a" "lastgood drill ada 2"; do
        COMP_WORDS=($line); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); COMPREPLY=()
        _lastgood_completion lastgood; echo "${{COMPREPLY[*]}}"
    done"""
    assert subprocess.check_output(["bash", "-c", script], text=True).split() == ["drill", "ada", "2"]


def test_brackets_in_a_name_are_found_as_they_are(site):
    site.write({"[draft] letter.md": "x", "data": "y"})
    site.backup()
    assert [version.file.path for version in site.operator.find("ada", "[draft]").versions] == ["[draft] letter.md"]


def test_times_in_rows_are_dates_and_other_numbers_stay(tmp_path):
    sql(tmp_path / "a.db", "CREATE TABLE t (created_at, updatedAt, due, update_id, timeout)")
    sql(tmp_path / "a.db", "INSERT INTO t VALUES (1798691036.7, 1798691036700, 0, 1798691036, 30)")
    moment = "2026-12-31 04:23:56 UTC"
    assert contents.rows_of(tmp_path / "a.db", "t") == [
        f"created_at={moment}  updatedAt={moment}  due=0  update_id=1798691036  timeout=30"
    ]
