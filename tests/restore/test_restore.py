"""The controlled restore, from the command line."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from lastgood.base import durable
from lastgood.demo.demo_agent import FIRST_MESSAGE
from support import trees
from support.machine import without_root_powers

BRIEFING = ("RESTORE-BRIEFING.md", "RESTORE-BRIEFING.json")


def state(site):
    return {path: facts for path, facts in trees.picture(site.root).items() if path not in BRIEFING}


def test_a_plain_folder_is_restored_and_the_old_one_lies_whole_in_quarantine(site):
    good = trees.picture(site.root)
    site.backup()
    site.write({"notes/first.md": "ruined", "newer.txt": "written since"})
    broken = trees.picture(site.root)
    output = site.restore(cwd=site.root).stdout
    assert "Your shell has moved" in output
    assert "newer.txt: all of it, as it is new" in output
    assert state(site) == good
    [entry] = site.run("quarantine", "list", "ada", "--json").json
    assert entry["reason"] == "Replaced by snapshot 1."
    assert trees.picture(Path(entry["path"])) == broken
    assert json.loads((site.root / BRIEFING[1]).read_text())["losses"]["only_live"] == ["newer.txt"]


def test_without_the_name_the_plan_is_shown_and_nothing_changes(site):
    site.backup()
    before = trees.picture(site.folder / "state")
    assert "[5/8] promote" in site.run("restore", "ada", status=2).stdout
    assert "not the agent's name" in site.run("restore", "ada", "--confirm", "yes", status=2).stderr
    assert trees.picture(site.root) == before
    assert site.operator.latest_restore("ada") is None


def test_until_includes_its_step_and_the_next_run_continues(site):
    site.backup()
    site.write({"notes/first.md": "ruined"})
    paused = site.restore("--until", "rebuild", "--json").json
    assert [step["status"] for step in paused["steps"]] == ["done"] * 4 + ["pending"] * 4
    assert (site.root / "notes/first.md").read_text() == "ruined"
    assert site.restore("--until", "restore", "--json").json["next_step"] == "promote"
    finished = site.restore("--json").json
    assert (finished["id"], finished["status"]) == (paused["id"], "finished")
    assert (site.root / "notes/first.md").read_text() == "the first note"


def test_what_backups_leave_out_is_carried_over_and_what_is_missing_is_named(site):
    site.configure(exclude=["/code/"])
    site.write(dict.fromkeys([".env", "keys/auth.json", "code/main.py", "code/__pycache__/x", "agent.pid"], "old"))
    (site.root / ".env").chmod(0o600)
    site.backup()
    site.write({".env": "rotated since"})
    (site.root / "keys/auth.json").unlink()
    plan = site.run("restore", "ada", status=2).stdout
    assert "Carry over what backups leave out: .env, code/." in plan
    assert "in no backup: keys/auth.json" in plan
    assert "These credentials are missing: keys/auth.json" in site.restore(status=1).stdout
    assert ((site.root / ".env").read_text(), (site.root / ".env").stat().st_mode & 0o777) == ("rotated since", 0o600)
    assert [path.name for path in (site.root / "code").iterdir()] == ["main.py"]
    assert not (site.root / "agent.pid").exists()
    assert Path(site.quarantine()[0].path, ".env").read_text() == "rotated since"


def test_a_root_that_is_gone_comes_back(site):
    good = trees.picture(site.root)
    site.backup()
    durable.remove_tree(site.root)
    site.run("backup", "ada", status=1)
    site.restore()
    assert state(site) == good


def test_a_process_that_holds_the_state_is_named(site):
    site.backup()
    with open(site.root / "config.json") as held:
        holder = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE, stdout=held)
    with holder:
        assert f"(pid {holder.pid}) has config.json open" in site.restore(status=2).stderr
        holder.kill()
    assert not site.quarantine()
    site.restore()


def test_an_old_wal_leaves_with_the_old_database(site):
    path = site.root / "state.db"
    trees.make_database(path, 2000)
    site.backup()
    crash = (
        "import os, sqlite3, sys; d = sqlite3.connect(sys.argv[1], isolation_level=None);"
        "d.execute('DELETE FROM messages WHERE id > 500'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", crash, path], check=True)
    assert "messages: 500 rows now, 2,000 then" in site.restore("--rollback").stdout
    assert Path(site.quarantine()[0].path, "state.db-wal").exists()
    assert trees.sql(path, "SELECT count(*) FROM messages") == [(2000,)]


@pytest.mark.slow
def test_read_only_folders_are_restored_twice_by_an_ordinary_user(site):
    site.write({"frozen/file": "x", "frozen/.env": "secret"})
    (site.root / "frozen/file").chmod(0o444)
    (site.root / "frozen").chmod(0o555)
    good = trees.picture(site.root)
    site.backup()
    site.restore("--until", "validate", preexec_fn=without_root_powers)
    site.restore("--again", "restore", preexec_fn=without_root_powers)
    site.restore(preexec_fn=without_root_powers)
    assert state(site) == good
    assert not (site.folder / "state.lastgood/staging").exists()


def test_nothing_is_written_through_a_link(site):
    outside = site.folder / "outside"
    outside.mkdir()
    site.configure(ignore_places=[str(outside)])
    (site.root / "keys").symlink_to(outside)
    (site.root / BRIEFING[0]).symlink_to(outside / "briefing")
    site.backup()
    (site.root / "keys").unlink()
    site.write({"keys/.env": "secret"})
    assert "Not carried over" in site.restore(status=1).stdout
    assert list(outside.iterdir()) == []


def test_an_index_that_lacks_rows_is_rebuilt(site):
    path = site.root / "state.db"
    trees.make_database(path)
    trees.sql(path, "INSERT INTO messages (body) VALUES ('unindexed')")
    site.backup()
    assert "was rebuilt" in site.restore().stdout
    assert trees.sql(path, "SELECT count(*) FROM search('unindexed')") == [(1,)]


def test_a_snapshot_that_fails_validation_goes_to_quarantine_and_the_live_state_stays(site):
    trees.make_database(site.root / "state.db")
    site.backup()
    trees.zero_page(site.root / "state.db", "messages")
    site.backup()
    live = trees.picture(site.root)
    assert "failed validation" in site.restore("--snapshot", "2", status=2).stderr
    assert trees.picture(site.root) == live
    assert [entry.cause for entry in site.quarantine()] == ["failed validation"]
    assert site.restore("--json").json["snapshot"]["seq"] == 1


def test_new_writes_survive_a_second_round(site):
    trees.make_database(site.root / "state.db")
    site.backup()
    site.restore()
    with closing(sqlite3.connect(site.root / "state.db")) as database, database:
        database.execute("INSERT INTO messages (body) VALUES ('after the restore')")
    site.backup()
    site.restore()
    assert trees.sql(site.root / "state.db", "SELECT body FROM messages WHERE id = 201") == [("after the restore",)]


@pytest.mark.slow
def test_the_canary_has_one_channel_and_pending_work_is_not_sent(agent_site, demo_agent):
    site = agent_site
    demo_agent.control("close", "delivery")
    demo_agent.ask("chat")
    demo_agent.execute("INSERT INTO outbox (due, channel, body) VALUES (0, 'mail', 'once only')")
    site.backup()
    demo_agent.break_down()
    gates = site.restore("--until", "canary", "--json").json["gates"]
    assert [name for name in gates if gates[name] == "open"] == ["channel chat", "agent"]
    assert FIRST_MESSAGE in demo_agent.ask("chat")
    assert not (site.root / "run/mail.port").exists()
    site.restore()
    assert FIRST_MESSAGE in demo_agent.ask("mail")
    assert demo_agent.deeds() == []


@pytest.mark.slow
def test_a_canary_that_fails_closes_everything_again(agent_site, demo_agent):
    site = agent_site
    site.backup()
    commands = demo_agent.settings()["commands"]
    site.configure(commands=commands | {"probe_channel": "echo no answer; false"}, command_timeout=3)
    result = site.restore("--json", status=2)
    assert "no answer" in result.stderr
    assert set(result.json["gates"].values()) == {"closed"}
    site.configure(commands=commands, command_timeout=20)
    assert site.restore("--json").json["status"] == "finished"


def test_a_broken_invariant_keeps_the_agent_stopped(agent_site):
    site = agent_site
    site.backup()
    site.configure(invariants=[{"name": "the data disk is mounted", "command": "false"}])
    result = site.restore("--json", status=2)
    assert "the data disk is mounted" in result.stderr
    assert (result.json["next_step"], result.json["gates"]["agent"]) == ("canary", "closed")
