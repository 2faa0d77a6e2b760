"""SQLite's versions index a NUL differently. Python's own is mostly older than ours, and stands for the agent's."""

import sqlite3
from contextlib import closing

import apsw
import pytest

from lastgood.state.databases.search_indexes import IndexState
from lastgood.validate import examiner
from support import trees

LAYOUTS = {"its own text": "", "external content": ", content = 'notes', content_rowid = 'id'"}
NOTES = [(1, "plain", "a honeycomb"), (2, None, "\0json: a picture"), (3, "output", "binary\0data"), (4, "x\0", "end")]
CONNECTORS = {"Python's": lambda file: sqlite3.connect(file, isolation_level=None), "ours": apsw.Connection}


@pytest.fixture(params=CONNECTORS)
def as_agent(request, tmp_path):
    def run(statement, *values):
        with closing(CONNECTORS[request.param](str(tmp_path / "notes.db"))) as connection:
            return connection.execute(statement, values).fetchall()

    return run


@pytest.fixture(params=LAYOUTS)
def database(request, tmp_path, as_agent):
    as_agent("PRAGMA journal_mode = WAL")
    as_agent("CREATE TABLE notes (id INTEGER PRIMARY KEY, title, body)")
    as_agent(f"CREATE VIRTUAL TABLE idx USING fts5(title, body, tokenize = 'trigram'{LAYOUTS[request.param]})")
    for note in NOTES:
        as_agent("INSERT INTO notes VALUES (?, ?, ?)", *note)
    as_agent("INSERT INTO idx (rowid, title, body) SELECT * FROM notes")
    return tmp_path / "notes.db"


def mend(site, database):
    mending = examiner.mend_database(database, b"notes.db", site.operator.agent("ada"), always_refill=True)
    assert mending.problem == ""
    return mending.indexes[0]


@pytest.mark.parametrize("is_damaged", [False, True])
def test_the_sqlite_that_wrote_an_index_finds_it_sound_afterwards(site, database, as_agent, is_damaged):
    if is_damaged:
        trees.zero_page(database, "idx_data")
    report = mend(site, database)
    assert (report.state, "NUL" in report.detail) == (IndexState.REBUILT if is_damaged else IndexState.SOUND, False)
    as_agent("INSERT INTO idx (idx, rank) VALUES ('integrity-check', 1)")
    assert as_agent("SELECT rowid, * FROM idx") == NOTES
    assert as_agent("SELECT rowid FROM idx ('eycom OR inar')") == [(1,), (3,)]


def test_where_nothing_shows_which_sqlite_wrote_it_the_report_says_so(site, database):
    trees.zero_page(database, "idx_docsize")
    assert "must rebuild it itself" in mend(site, database).detail
