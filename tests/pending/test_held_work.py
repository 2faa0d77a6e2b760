"""Nothing is done twice, and nothing accepted goes missing."""

import json
import os
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from lastgood.base import durable, text
from lastgood.hosts.operations import Session
from lastgood.live.restore_terms import Step
from lastgood.pending import held_items
from lastgood.restore.journal import Journal
from lastgood.state.queues.queue_items import Fate, Filter, WorkVerdict
from support import trees
from support.programs import eventually

BEFORE = ["ran: pay the server bill", "sent on mail: Invoice 1042 is attached."]
AFTERWARDS = ["sent on chat: Your flight is at 09:10.", "sent on chat: The lease is signed."]


def live_through_the_incident(site, agent):
    """The snapshot holds two messages and a payment, all due. It then does two of them, and takes on one more."""
    agent.live_a_day(text.now())
    agent.take_on_work()
    for switch in ("delivery", "schedules"):
        agent.control("close", switch)
    agent.ask("chat")
    agent.execute("UPDATE outbox SET due = 0 WHERE channel = 'mail'")
    agent.execute("UPDATE jobs SET due = 0 WHERE every IS NULL")
    site.configure(exclude=["/bin/"], junk=["/run/", "/switches/"])
    site.backup()
    for switch in ("schedules", "delivery"):
        agent.control("open", switch)
    agent.get_on_with_it()
    agent.ask("chat")
    agent.break_down()
    assert sorted(agent.deeds()) == BEFORE


def let_time_pass(agent):
    agent.execute("UPDATE outbox SET due = 0")
    eventually(lambda: agent.execute("SELECT count(*) FROM outbox WHERE status = 'pending'") == [(0,)])
    agent.ask("chat")


def test_copying_the_snapshot_back_repeats_a_message_and_a_payment(agent_site, demo_agent):
    live_through_the_incident(agent_site, demo_agent)
    demo_agent.stop()
    for sidecar in agent_site.root.glob("agent.db-*"):
        sidecar.unlink()
    shutil.copytree(agent_site.extract(), agent_site.root, dirs_exist_ok=True)
    demo_agent.start()
    let_time_pass(demo_agent)
    assert sorted(demo_agent.deeds()) == sorted([*BEFORE, *BEFORE, AFTERWARDS[0]])


def run_and_die(site, step, write_number, *, after):
    """Runs one step in a child that is killed at one journal write. False if the step has fewer writes."""
    if pid := os.fork():
        status = os.waitpid(pid, 0)[1]
        assert status in (0, signal.SIGKILL), f"{step} failed after a kill near write {write_number}"
        return status != 0
    try:
        save, writes = Journal.save, []

        def save_and_die(journal, restore):
            writes.append(restore)
            if after or len(writes) != write_number:
                save(journal, restore)
            if len(writes) == write_number:
                os.kill(os.getpid(), signal.SIGKILL)

        Journal.save = save_and_die
        planned = site.operator.latest_restore("ada") or site.operator.plan_restore("ada")
        site.operator.run_restore(planned, planned.steps_until(step), confirm="ada")
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.timeout(900)
def test_over_ssh_with_a_kill_before_and_after_every_journal_write(remote_agent_site, demo_agent):
    site = remote_agent_site
    live_through_the_incident(site, demo_agent)
    broken, kills = (site.root / "agent.db").read_bytes(), 0
    for step in Step:
        if step is Step.REOPEN:
            site.run("held", "release", "ada", "--all")
        number = 1
        while run_and_die(site, step, number, after=False) and run_and_die(site, step, number, after=True):
            number, kills = number + 1, kills + 2
            assert (site.root / "config.json").exists()
    # The last kill may have come between the journal's last write and the host's.
    if site.root.with_name("state.lastgood").joinpath("restore.json").exists():
        site.restore()
    assert site.operator.latest_restore("ada").status == "finished"
    assert site.backup().state == "unproven"
    assert kills > 50
    let_time_pass(demo_agent)
    assert sorted(demo_agent.deeds()) == sorted(BEFORE + AFTERWARDS)
    [entry] = [entry for entry in site.quarantine() if entry.cause == "replaced"]
    assert (site.folder / entry.path / "agent.db").read_bytes() == broken
    print(f"{kills} kills")


@pytest.mark.slow
def test_each_item_has_a_verdict_and_none_is_released_by_default(agent_site, demo_agent):
    site = agent_site
    live_through_the_incident(site, demo_agent)
    site.restore("--until", "rebuild")
    assert "Decide after that step" in site.run("held", "release", "ada", "--all", status=2).stderr
    items = {item["summary"]: item for item in site.run("--audit", "held", "list", "ada", "--json").json}
    assert {summary: (item["verdict"], item["is_newer"]) for summary, item in items.items()} == {
        "mail | Invoice 1042 is attached.": ("already done", False),
        "pay the server bill": ("already done", False),
        "chat | Your flight is at 09:10.": ("not done", False),
        "chat | The lease is signed.": ("not done", True),
    }
    assert 'status went from "pending" to "sent"' in items["mail | Invoice 1042 is attached."]["evidence"]
    site.restore()
    let_time_pass(demo_agent)
    assert sorted(demo_agent.deeds()) == BEFORE

    # The agent has given the held item's number to a new row meanwhile.
    demo_agent.execute("INSERT INTO outbox (id, due, channel, body) VALUES (3, 0, 'chat', 'new')")
    site.run("held", "drop", "ada", "--match", "flight")
    [released] = site.run("held", "release", "ada", "--verdict", "not-done", "--json").json
    assert "cannot be decided on again" in site.run("held", "release", "ada", released["id"], status=2).stderr
    let_time_pass(demo_agent)
    assert sorted(demo_agent.deeds()) == sorted([*BEFORE, AFTERWARDS[1], "sent on chat: new"])

    site.restore("--snapshot", "1")
    assert site.run("held", "release", "ada", "--all", "--json").json == []


def test_110_old_messages_wait_for_review_when_nothing_is_left_to_ask(agent_site, demo_agent):
    site = agent_site
    demo_agent.stop()
    for number in range(110):
        demo_agent.execute("INSERT INTO outbox (due, channel, body) VALUES (?, 'chat', ?)", -15 * 3600, str(number))
    site.backup()
    durable.remove_tree(site.root)
    demo_agent.install()
    assert "110 unknown" in site.restore().stdout
    demo_agent.ask("chat")
    assert demo_agent.deeds() == []


def test_a_missed_run_is_skipped_and_the_job_goes_on(agent_site, demo_agent):
    site = agent_site
    demo_agent.stop()
    demo_agent.execute("UPDATE jobs SET due = 1 WHERE name = 'morning digest'")
    site.backup()
    demo_agent.start()
    eventually(demo_agent.deeds)
    demo_agent.execute("INSERT INTO jobs (name, due, every) VALUES ('added later', 9e9, 60)")
    site.restore()
    site.run("held", "release", "ada", "--all")
    demo_agent.ask("chat")
    assert demo_agent.deeds() == ["ran: morning digest"]
    assert len(demo_agent.execute("SELECT * FROM jobs WHERE due > 1e9")) == 3


FORMS = {
    "table": {"database": "q.db", "table": "q", "where": "state = 'new'"},
    "turn": {
        "database": "q.db",
        "table": "q",
        "where": "state = 'new'",
        "hold": {"state": "'stopped'"},
        "kind": "turn",
    },
    "json": {"file": "q.json", "list": "jobs", "where": "state = 'new'", "lock": "q.lock"},
    "json in place": {"file": "q.json", "list": "jobs", "where": "state = 'new'", "hold": {"state": "'paused'"}},
    "files": {"files": "q/*.msg"},
}


def consume(site):
    """As an agent would that removes what it has done. Returns how much there was."""
    with closing(sqlite3.connect(site.root / "q.db")) as database, database:
        rows = database.execute("DELETE FROM q WHERE state = 'new' RETURNING body").fetchall()
    document = json.loads((site.root / "q.json").read_text())
    jobs = [job for job in document["jobs"] if job["state"] == "new"]
    site.write({"q.json": json.dumps({"jobs": [job for job in document["jobs"] if job not in jobs]})})
    files = [path.unlink() for path in site.root.glob("q/*.msg")]
    return {"q.db": rows, "q.json": jobs, "q": files}


@pytest.mark.parametrize("form", FORMS)
def test_a_release_happens_once_even_if_we_crash_and_the_agent_takes_it_meanwhile(site, monkeypatch, form):
    trees.sql(site.root / "q.db", "CREATE TABLE q (id TEXT PRIMARY KEY, state, body)")
    trees.sql(site.root / "q.db", "INSERT INTO q VALUES ('a', 'new', x'00ff')")
    site.write({"q.json": '{"jobs": [{"id": "a", "state": "new", "at": {"hour": 3}}]}', "q/a.msg": b"\xff"})
    site.configure(queues=[FORMS[form]])
    site.backup()
    site.restore()
    place = FORMS[form].get("database") or FORMS[form].get("file") or "q"
    assert consume(site)[place] == []
    session, agent = Session(site.machine.home), site.operator.agent("ada")
    held_items.decide.function(session, agent, Filter(verdict=WorkVerdict.NOT_DONE), Fate.TO_RELEASE, "test")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        # The list is saved before the item goes back, and again after.
        saves = iter((held_items.HeldItems.save, lambda _: 1 / 0))
        patch.setattr(held_items.HeldItems, "save", lambda items: next(saves)(items))
        held_items.release.function(session, agent)
    taken = consume(site)[place]
    assert (
        taken
        == {"q.db": [(b"\0\xff",)], "q.json": [{"id": "a", "state": "new", "at": {"hour": 3}}], "q": [None]}[place]
    )
    [item] = held_items.release.function(session, agent)
    assert (item.fate, consume(site)[place]) == ("released", [])
    assert trees.sql(site.root / "q.db", "SELECT name FROM sqlite_master WHERE type = 'table'") == [("q",)]


def test_a_queue_that_cannot_be_found_blocks_until_someone_overrides_it(site):
    trees.make_database(site.root / "state.db")
    site.configure(queues=[{"database": "state.db", "table": "messages", "where": "statsu = 'pending'"}])
    site.backup()
    assert "nothing to override" in site.restore("--override", "too early", status=2).stderr
    assert "no such column: statsu" in site.restore(status=2).stderr
    site.restore("--override", "there is no queue", status=None)
    assert "there is no queue" in site.run("report", "ada").stdout
    assert site.operator.latest_restore("ada").status == "finished"


def test_pids_locks_and_leases_do_not_come_back(site):
    site.write({"agent.pid": "1", "gateway.lock": "4242\n", "uv.lock": "version = 1"})
    trees.sql(site.root / "state.db", "CREATE TABLE leases AS SELECT 4242 AS pid")
    site.configure(clear=["state.db:leases"])
    site.backup()
    site.restore()
    assert [path.name for path in site.root.glob("*.lock")] + list(site.root.glob("*.pid")) == ["uv.lock"]
    assert trees.sql(site.root / "state.db", "SELECT * FROM leases") == []
