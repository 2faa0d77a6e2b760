"""Held work where keys are reused or missing, where rows hang together, and across several restores."""

import json

import pytest

from lastgood.live.restore_terms import Step
from lastgood.state.queues.queue_items import Fate, Filter
from lastgood.state.queues.queue_stores import TableStore
from support.trees import sql

TABLE = {"database": "q.db", "table": "q", "where": "state = 'new'"}


@pytest.fixture
def database(site):
    sql(site.root / "q.db", "CREATE TABLE q (id INTEGER PRIMARY KEY, state, body UNIQUE)")
    sql(site.root / "q.db", "INSERT INTO q VALUES (1, 'new', 'first')")
    site.configure(queues=[TABLE])
    return site.root / "q.db"


def restore(site, snapshot="1", until=Step.REOPEN):
    planned = site.operator.plan_restore("ada", snapshot)
    return site.operator.run_restore(planned, planned.steps_until(until), confirm="ada")


def held(site):
    return sorted((item.values["body"], item.verdict, item.fate) for item in site.operator.held_work("ada"))


def release_all(site):
    return site.operator.decide_held("ada", Filter(), Fate.TO_RELEASE)


def test_new_work_under_a_reused_id_survives_a_second_restore(site, database):
    site.backup()
    restore(site)
    sql(database, "INSERT INTO q VALUES (1, 'new', 'second')")
    restore(site)
    assert held(site) == [("first", "not done", "held"), ("second", "unknown", "held")]
    release_all(site)
    assert sql(database, "SELECT body FROM q ORDER BY body") == [("first",), ("second",)]


def test_our_own_hold_is_no_evidence_that_the_work_was_done(site, database):
    site.configure(queues=[TABLE | {"hold": {"state": "'stopped'"}}])
    site.backup()
    restore(site)
    restore(site)
    assert held(site) == [("first", "not done", "held")]


def test_validating_again_asks_the_live_state_again(site, database):
    site.backup()
    restore(site, until=Step.VALIDATE)
    sql(database, "UPDATE q SET state = 'sent'")
    site.restore("--again", "validate")
    assert held(site) == [("first", "already done", "held")]


def test_entries_without_a_key_stay_apart_and_go_back_into_a_file_that_has_gone(site):
    entries = [{"body": "same"}, {"body": "same"}, {"body": "other"}]
    site.write({"q.json": json.dumps(entries)})
    site.configure(queues=[{"file": "q.json", "where": "sent IS NULL", "optional_keys": ["sent"]}])
    site.backup()
    restore(site)
    (site.root / "q.json").unlink()
    release_all(site)
    assert json.loads((site.root / "q.json").read_text()) == entries


def test_an_entry_whose_key_is_taken_is_renumbered_or_stays_held(site):
    site.write({"q.json": '[{"id": "a", "body": "named"}, {"id": 1, "body": "numbered"}]'})
    site.configure(queues=[{"file": "q.json"}])
    site.backup()
    restore(site)
    site.write({"q.json": '[{"id": "a"}, {"id": 1}]'})
    assert "an entry with that key already" in site.run("held", "release", "ada", "--all", status=1).stdout
    assert held(site) == [("named", "not done", "held"), ("numbered", "not done", "released")]
    assert json.loads((site.root / "q.json").read_text())[2:] == [{"id": 2, "body": "numbered"}]


def test_a_row_that_others_depend_on_is_not_taken_out(site, database):
    for statement in ("CREATE TABLE parts (item REFERENCES q)", "INSERT INTO parts VALUES (1)"):
        sql(database, statement)
    site.backup()
    assert "rows of parts depend on it" in site.restore(status=2).stderr
    site.configure(queues=[TABLE | {"hold": {"state": "'stopped'"}}])
    restore(site)
    assert sql(database, "SELECT state FROM q JOIN parts ON item = id") == [("stopped",)]


def test_a_partial_restore_leaves_the_live_queue_alone(site, database):
    site.backup()
    site.restore("--path", "notes")
    assert (held(site), sql(database, "SELECT body FROM q")) == ([], [("first",)])


def test_undo_offers_the_work_that_came_in_meanwhile(site, database):
    site.backup()
    restore(site)
    sql(database, "INSERT INTO q VALUES (2, 'new', 'since')")
    assert "is now held: new | since" in site.run("undo", "ada", "--confirm", "ada", status=1).stdout
    release_all(site)
    assert sql(database, "SELECT body FROM q ORDER BY id") == [("first",), ("since",)]


@pytest.mark.parametrize("way_out", ["undo", "another restore"])
def test_work_whose_release_was_cut_off_is_not_done_twice(site, database, same_process, monkeypatch, way_out):
    put_back = TableStore.release

    def killed():
        raise KeyboardInterrupt

    site.backup()
    restore(site)
    with monkeypatch.context() as patch:
        patch.setattr(TableStore, "release", lambda store, item, scratch, _: put_back(store, item, scratch, killed))
        with pytest.raises(KeyboardInterrupt):
            release_all(site)
    assert sql(database, "UPDATE q SET state = 'sent' RETURNING body") == [("first",)]
    if way_out == "undo":
        site.operator.undo("ada", confirm="ada")
    else:
        restore(site)
    assert sql(database, "SELECT body FROM q WHERE state = 'new'") == []
    assert ("first", "unknown", "held") in held(site)


def test_undo_after_a_purge_is_refused_before_anything_changes(site):
    site.backup()
    site.operator.purge_quarantine("ada", restore(site).quarantine_id, confirm="ada")
    assert "no longer in quarantine" in site.run("undo", "ada", "--confirm", "ada", status=2).stderr
    assert site.operator.latest_restore("ada").status == "finished"


def test_aborting_a_second_restore_returns_to_the_first(three_snapshots):
    site = three_snapshots
    first = restore(site, "2", Step.RECONCILE)
    restore(site, "1", Step.RESTORE)
    assert "nothing is reopened" in site.run("abort", "ada", "--reopen", status=1).stdout
    assert site.operator.plan_restore("ada").id == first.id
    site.operator.undo("ada", confirm="ada")
    assert (site.root / "day-2.bin").exists()


@pytest.mark.parametrize("sent_at", [1_772_442_900.5, 1_772_442_900_000])
def test_the_evidence_shows_a_time_as_a_date(site, sent_at):
    sql(site.root / "agent.db", "CREATE TABLE outbox (id INTEGER PRIMARY KEY, sent_at, cents)")
    sql(site.root / "agent.db", "INSERT INTO outbox (cents) VALUES (0)")
    site.configure(queues=[{"database": "agent.db", "table": "outbox", "where": "sent_at IS NULL"}])
    site.backup()
    sql(site.root / "agent.db", "UPDATE outbox SET sent_at = ?, cents = 1500000000", sent_at)
    site.quick_restore("1")
    [item] = site.operator.held_work("ada")
    assert "sent_at went from null to 2026-03-02 09:15 UTC, cents went from 0 to 1500000000" in item.evidence
