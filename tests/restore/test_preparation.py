"""A restore that cannot succeed is found out while the agent still runs."""

import os
import subprocess
from pathlib import Path

import pytest

from lastgood.errors import Blocked, LastgoodError
from lastgood.live.restore_terms import Step
from support import trees
from support.machine import LASTGOOD, without_root_powers
from support.programs import lacking, program


@pytest.fixture
def supervised(furnished, same_process):
    """Its stop and start commands leave their mark."""
    log = furnished.folder / "supervisor.log"
    log.touch()
    furnished.configure(commands={"stop": f"echo stop >> {log}", "start": f"echo start >> {log}"}, canary_watch=0)
    furnished.log = lambda: log.read_text().split()
    return furnished


FAILURES = {
    "corrupt pack": ({}, "is corrupt"),
    "agent's check": ({"commands": {"stop": "exit 9", "validate": "false"}}, "does not accept"),
    "queue": ({"queues": [{"database": "agent.db", "table": "messages", "where": "statsu"}]}, "no such column"),
    "list of held work": ({}, "items.json cannot be read"),
    "program": (
        {"program": "/nowhere/agent", "supervisor": {"kind": "process", "run": "$LASTGOOD_PROGRAM", "match": "x"}},
        "/nowhere/agent, is not on this machine",
    ),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_the_agent_is_not_stopped_and_its_backups_stay_good(supervised, failure):
    site, (settings, words) = supervised, FAILURES[failure]
    site.configure(**settings)
    site.write({"MEMORY.md": trees.prose("another memory", 20_000)})
    if failure == "corrupt pack":
        trees.flip_bit(site.packs()[0])
    if failure == "list of held work":
        trees.write(site.folder, {"state.lastgood/quarantine/0-held-work/files/items.json": "{"})
    with pytest.raises(LastgoodError, match=words):
        site.quick_restore("1")
    assert (site.log(), site.operator.latest_restore("ada").has_stopped) == ([], False)
    assert site.quick_backup().state == "unproven"


def test_an_abort_starts_no_second_agent_beside_one_that_was_never_stopped(supervised):
    supervised.quick_restore(until=Step.PREPARE)
    supervised.operator.abort("ada", reopen=True)
    assert supervised.log() == []


def test_an_agent_that_may_hold_the_only_copy_of_its_credentials_is_left_running(site, same_process):
    site.write({".env": "KEY=1"})
    site.configure(essential_credentials=["/.env"])
    site.quick_backup()
    (site.root / ".env").unlink()
    assert "Supply these credentials" in site.operator.plan_restore("ada").preparation.plan[0]
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=site.root),
        pytest.raises(Blocked, match="cannot start without"),
    ):
        site.quick_restore()


def test_stopping_at_once_examines_and_prepares_nothing_and_the_rest_follows_later(supervised):
    site = supervised
    site.write({"MEMORY.md": "", "notes/new.md": "new"})
    stopped = site.restore("--until", "stop", "--json").json
    assert (stopped["kind"], stopped["preparation"]["status"], site.log()) == ("undecided", "pending", ["stop"])
    done = site.quick_restore()
    assert (done.id, done.kind, done.status) == (stopped["id"], "targeted", "finished")
    assert ((site.root / "MEMORY.md").read_text(), (site.root / "notes/new.md").exists()) == (
        trees.prose("memory", 20_000),
        True,
    )


def test_blocks_that_the_live_state_still_has_are_checked_and_not_fetched(site, same_process):
    data = trees.noise(20_000_000, 1)
    site.write({"large.bin": data})
    site.quick_backup()
    with open(site.root / "large.bin", "r+b") as file:
        file.write(b"x")
    os.utime(site.root / "large.bin", (0, 0))
    assert "65.5 kB came from the vault" in str(site.quick_restore("1").preparation.evidence)
    assert (site.root / "large.bin").read_bytes() == data


def test_what_changes_after_the_preparation_is_carried_over_and_the_operator_is_asked_only_if_more_is_lost(supervised):
    site, steps = supervised, [Step.STOP, Step.RESTORE, Step.VALIDATE, Step.REBUILD, Step.PROMOTE]
    site.configure(exclude=["/code/"])
    site.write({"code/a": "old", "code/b": "old", "code/c": "old"})
    prepared = site.quick_restore("1", until=Step.PREPARE)
    site.write({"code/a": "new", "logs/agent.log": "a line", "notes/meanwhile.md": "late"})
    (site.root / "code/b").unlink()
    trees.add_rows(site.root / "agent.db", "messages", 2)
    paused = site.operator.run_restore(prepared, steps, confirm="ada", pause_if_more_is_lost=True)
    assert (paused.next_step, paused.further_losses) == ("promote", ("2 more rows in agent.db", "notes/meanwhile.md"))
    assert site.operator.run_restore(paused, [Step.PROMOTE], confirm="ada", pause_if_more_is_lost=True).is_promoted
    assert {file.name: file.read_text() for file in (site.root / "code").iterdir()} == {"a": "new", "c": "old"}


@pytest.mark.slow
def test_a_sparse_file_and_a_pipe_are_carried_over_and_a_very_deep_entry_can_be_purged(site, same_process):
    site.configure(exclude=["/disk.img"])
    site.quick_backup()
    with open(site.root / "disk.img", "wb") as file:
        file.seek(5 << 30)
        file.write(b"end")
    os.mkfifo(site.root / "control")
    planned = site.operator.plan_restore("ada")
    site.operator.run_restore(planned, planned.steps_until(Step.REOPEN), confirm="ada")
    status = (site.root / "disk.img").stat()
    assert (status.st_size, status.st_blocks < 10_000, (site.root / "control").is_fifo()) == ((5 << 30) + 3, True, True)
    [entry] = site.quarantine()
    subprocess.run(["mkdir", "-p", "d/" * 1500], cwd=entry.path, check=True)
    site.operator.purge_quarantine("ada", entry.id, confirm="ada")
    assert not Path(entry.path).exists()


@pytest.mark.parametrize("locked", [".env", "code"])
def test_what_cannot_be_carried_over_is_refused_in_the_plan(site, locked):
    site.configure(exclude=["/code/"])
    site.write({".env": "secret", "code/main.py": ""})
    site.quick_backup()
    (site.root / locked).chmod(0)
    refusal = site.run("restore", "ada", "--dry-run", status=2, preexec_fn=without_root_powers).stderr
    assert f"{locked}, and this user may not read it" in refusal


def on_a_small_disk(site, options, script):
    """The root, its work area and lastgood's home lie on it."""
    if subprocess.run([program("unshare"), "-rm", "true"]).returncode:
        lacking("this machine does not let users mount a small file system")
    start = f"""
        set -e; mkdir disk; mount -t tmpfs -o {options} small disk; export LASTGOOD_HOME="$PWD/disk/home"
        mkdir disk/state; for n in $(seq 60); do echo note $n > disk/state/$n.md; done
        "$0" init ada --root disk/state --vault vault --kit kit.txt; "$0" backup ada; echo later > disk/state/later
    """
    done = subprocess.run(
        ["unshare", "-rm", "sh", "-c", start + script, LASTGOOD], capture_output=True, text=True, cwd=site.folder
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.slow
def test_too_few_inodes_are_refused_in_the_plan(bare_site):
    assert "inodes beside" in on_a_small_disk(bare_site, "nr_inodes=150", '! "$0" restore ada --confirm ada')


@pytest.mark.slow
def test_abort_and_undo_work_on_a_full_disk(bare_site):
    script = """
        "$0" restore ada --confirm ada --until rebuild; cat /dev/zero > disk/filler || true
        "$0" abort ada; rm disk/filler
        "$0" restore ada --confirm ada --until promote; cat /dev/zero > disk/filler || true
        "$0" undo ada --confirm ada; grep later disk/state/later; rm disk/filler
    """
    printed = on_a_small_disk(bare_site, "size=8m", script)
    assert ("is aborted" in printed, "is undone" in printed) == (True, True)
