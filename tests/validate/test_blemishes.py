"""What the agent lives with, and what is not the agent's, condemns no snapshot. Real corruption does."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from support import trees
from support.programs import git
from support.site import said

PEOPLE = "INSERT INTO people VALUES ('Zoe'), ('Alexandra'), ('Émile');"
DATABASES = {
    "an orphan row": "CREATE TABLE a (id PRIMARY KEY); CREATE TABLE b (a REFERENCES a); INSERT INTO b VALUES (9)",
    "its own collation": f"CREATE TABLE people (name TEXT COLLATE by_length PRIMARY KEY) WITHOUT ROWID; {PEOPLE}",
    "an index with its own collation": f"""CREATE TABLE people (name);
        CREATE INDEX i ON people (name COLLATE by_length); {PEOPLE}""",
    "its own lower": f"CREATE TABLE people (name); CREATE INDEX i ON people (lower(name)); {PEOPLE}",
    "its own function": f"""CREATE TABLE people (name CHECK (shout(name) != ''));
        CREATE INDEX i ON people (shout(name)); {PEOPLE}""",
    "a broken rule": "CREATE TABLE t (n CHECK (n > 0)); PRAGMA ignore_check_constraints = 1; INSERT INTO t VALUES (-1)",
    "text that is not UTF-8": "CREATE TABLE t (words TEXT); INSERT INTO t VALUES (CAST(x'fffe' AS TEXT))",
    "UTF-16 with FTS5": f"""PRAGMA encoding = 'UTF-16le'; CREATE TABLE people (name); {PEOPLE}
        CREATE VIRTUAL TABLE search USING fts5(name); INSERT INTO search SELECT name FROM people""",
}
FILES = {
    "sessions/torn.jsonl": '{"n": 1}\n{"n": 2, "te\n{"n": 3}\n',
    "template.json": '{"name": {{name}}}',
    "config/commented.json": '{"a": 1, // why\n}',
    "workspace/projects/site/config.json": "{",
}


def require_proven(site):
    backup, drill = site.quick_backup(), site.drill()
    assert drill.state == "proven", said(backup) + said(drill)
    assert {finding.level for finding in (*backup.findings, *drill.findings)} <= {"note"}
    return said(backup) + said(drill)


@pytest.mark.parametrize("kind", DATABASES)
def test_a_database_that_is_sound_for_its_agent_is_proven_and_restored(site, kind):
    with closing(sqlite3.connect(site.root / "people.db")) as connection:
        connection.create_collation("by_length", lambda first, second: len(first) - len(second))
        for name, function in (("lower", str.lower), ("shout", str.upper)):
            connection.create_function(name, 1, function, deterministic=True)
        connection.executescript(DATABASES[kind])
    require_proven(site)
    site.restore()


def test_files_that_never_parsed_are_a_note(site):
    site.write(FILES)
    found = require_proven(site)
    assert "sessions/torn.jsonl has a torn line" in found
    assert "projects" not in found


@pytest.mark.slow
def test_bystanders_decide_nothing(furnished):
    site, project = furnished, furnished.root / "workspace/shop"
    trees.write(project, {f"{number}.md": trees.prose("page", 3000) for number in range(50)} | {"package.json": "{"})
    git(project, "init")
    trees.make_database(project / "shop.db", wal=False)
    site.write({f"downloads/{number}.pdf": trees.noise(50_000, number) for number in range(50)})
    trees.make_database(site.root / "browser/Default/History", wal=False)
    require_proven(site)
    trees.zero_page(project / "shop.db", "messages")
    shutil.rmtree(site.root / "downloads")
    with closing(sqlite3.connect(site.root / "browser/Default/History")) as browser:
        browser.execute("BEGIN EXCLUSIVE")
        assert "Not the agent's own" in require_proven(site)
    assert (site.extract() / "browser/Default/History").stat().st_size > 0
    site.restore()
    shutil.rmtree(project)
    require_proven(site)


def test_the_operator_says_whose_a_folder_is(furnished):
    furnished.write({f"projects/{number}.md": trees.prose("plan", 500) for number in range(3)})
    furnished.configure(own=["/projects/"], bystanders=["/notes/"])
    furnished.quick_backup()
    shutil.rmtree(furnished.root / "notes")
    assert furnished.quick_backup().state == "unproven"
    shutil.rmtree(furnished.root / "projects")
    assert furnished.quick_backup().state == "suspect"


def test_a_transcript_that_is_mostly_rubble_is_no_blemish(site):
    site.write({"sessions/today.jsonl": '{"n": 1}\n' + "rubble\n" * 20})
    site.quick_backup()
    assert site.drill().state == "damaged"


@pytest.mark.slow
def test_the_agents_git_history_with_an_object_missing_fails_its_drill(furnished):
    git(furnished.root, "init")
    git(furnished.root, "add", "notes")
    git(furnished.root, "commit", "-m", "notes")
    require_proven(furnished)
    blob = git(furnished.root, "rev-parse", "HEAD:notes/1.md").strip()
    (furnished.root / ".git/objects" / blob[:2] / blob[2:]).unlink()
    furnished.quick_backup()
    drill = furnished.drill()
    assert (drill.state, "fails git fsck" in said(drill)) == ("damaged", True)
