"""The upgrade guard, and rehearsals."""

import shlex
import socket
import subprocess
import sys

import pytest

from support import rich_state, trees
from support.programs import eventually, lacking, program
from support.trees import sql


def migration(script, database="state.db"):
    code = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])"
    return shlex.join([sys.executable, "-c", code, database, script])


LOSSY = {
    migration("DROP TABLE tasks"): "state.db:tasks",
    migration("ALTER TABLE people DROP note"): "state.db:people.note",
    migration(
        "DELETE FROM messages WHERE id = 7; INSERT INTO messages (body) VALUES ('other')"
    ): "state.db:messages:rows",
    migration("UPDATE people SET name = NULL"): "state.db:people.name",
    "echo '{}' > config.json": "config.json:model",
    "echo 'other: 1' > settings.yaml": "settings.yaml:name",
    "rm notes/first.md": "notes/first.md",
    migration("UPDATE messages SET body = '' WHERE id < 4"): "state.db:messages.body",
    ": > notes/long.md": "notes/long.md",
    "echo KEY= > .env": ".env",
}


@pytest.mark.slow
def test_each_loss_is_refused_by_name_and_the_copy_goes_to_quarantine(site):
    rich_state.fill(site)
    site.write({"notes/long.md": "a page of text", ".env": "KEY=secret"})
    live, everything = trees.picture(site.root), " && ".join(LOSSY)
    refusal = site.run("upgrade", "ada", "--migrate", everything, "--confirm", "ada", status=2).stderr
    assert sorted(shlex.split(refusal.rpartition("with: ")[2])[1::2]) == sorted(LOSSY.values())
    assert "exited 3" in site.run("upgrade", "ada", "--migrate", "exit 3", "--confirm", "ada", status=2).stderr
    assert (trees.picture(site.root), [entry.cause for entry in site.quarantine()]) == (live, ["failed migration"] * 2)
    allowed = [word for name in LOSSY.values() for word in ("--allow-loss", name)]
    done = site.run("upgrade", "ada", "--migrate", everything, *allowed, "--confirm", "ada", status=1)
    assert "Not carried over, as the snapshot has something else there: .env" in done.stdout
    assert not (site.root / "notes/first.md").exists()
    site.run("backup", "ada")


@pytest.mark.slow
def test_additions_pass_pending_work_stays_and_the_snapshot_is_held_until_the_next_proof(agent_site, demo_agent):
    site = agent_site
    demo_agent.take_on_work()
    script = (
        "ALTER TABLE messages ADD mood; CREATE TABLE more (x); PRAGMA user_version = 4; DROP TABLE messages_search;"
        "CREATE VIRTUAL TABLE messages_search USING fts5(body, content = messages, tokenize = trigram)"
    )
    pid = (site.root / "run/agent.pid").read_text()
    assert "loses nothing" in site.run("upgrade", "ada", "--migrate", migration(script, "agent.db"), "--dry-run").stdout
    assert (site.root / "run/agent.pid").read_text() == pid
    site.run("upgrade", "ada", "--migrate", migration(script, "agent.db"), "--confirm", "ada")
    assert sql(site.root / "agent.db", "SELECT count(*), user_version FROM outbox, pragma_user_version") == [(2, 4)]
    assert eventually(lambda: demo_agent.ask("chat"))
    assert [(snapshot.state, snapshot.held) for snapshot in site.history().snapshots[-2:]] == [
        ("proven", True),
        ("unproven", False),
    ]
    site.drill()
    assert not any(snapshot.held for snapshot in site.history().snapshots)


@pytest.fixture
def sandbox():
    if subprocess.run([program("bwrap"), "--unshare-all", "--ro-bind", "/", "/", "true"]).returncode:
        lacking("bubblewrap does not work on this machine")


@pytest.mark.slow
def test_a_rehearsal_starts_the_agent_with_no_network_and_no_live_secret(agent_site, demo_agent, sandbox):
    site = agent_site
    demo_agent.take_on_work()
    site.backup()
    demo_agent.ask("chat", "only the live agent knows this")
    pid = (site.root / "run/agent.pid").read_text()
    with socket.create_server(("127.0.0.1", 0)) as outside:
        connect = f"import socket; socket.create_connection({outside.getsockname()})"
        is_cut_off = f"! {shlex.join([sys.executable, '-c', connect])} 2>/dev/null"
        probe = f'test ! -e .env -a ! -e {site.kit} -a -z "$SECRET" && {is_cut_off} && bin/ctl ask chat'
        site.configure(rehearsal=demo_agent.settings()["rehearsal"] | {"probe": probe})
        result = site.run("rehearse", "ada", "--json", env=site.machine.environment | {"SECRET": "x"}).json
    assert (result["output"][-1][:21], result["borrowed"]) == ("I remember 1 messages", ["bin"])
    assert ((site.root / "run/agent.pid").read_text(), demo_agent.deeds()) == (pid, [])
    assert f"had a working agent after {result['seconds']:.1f} s" in site.run("report", "ada").stdout
    site.configure(rehearsal={"start": "true", "probe": "echo no answer; false"}, command_timeout=1)
    assert "no answer" in site.run("rehearse", "ada", status=2).stdout


def test_without_a_sandbox_it_refuses_and_says_what_to_install(agent_site):
    agent_site.backup()
    environment = agent_site.machine.environment | {"PATH": "/nowhere"}
    assert "apt install bubblewrap" in agent_site.run("rehearse", "ada", env=environment, status=2).stderr
