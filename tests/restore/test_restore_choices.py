"""Parts, other places, interruptions, and ways back."""

import itertools
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from lastgood.base import durable
from lastgood.demo.demo_agent import FIRST_MESSAGE
from lastgood.hosts.operations import Session
from lastgood.live.folder_listing import describe_tree
from lastgood.live.restore_terms import Step
from lastgood.restore.host import promotion, swap_back
from lastgood.staging import startup_edits
from lastgood.state.databases import sqlite_files
from support import rich_state, trees
from support.machine import LASTGOOD, Machine, without_root_powers
from support.programs import eventually, lacking, program
from support.trees import sql


def state(root, **options):
    own = ("RESTORE-BRIEFING", ".lastgood")
    return {path: facts for path, facts in trees.picture(root, **options).items() if not path.startswith(own)}


@pytest.fixture
def moved_on(site):
    """Every layer has changed since the snapshot."""
    rich_state.fill(site)
    site.backup()
    sql(site.root / "state.db", "INSERT INTO messages (body) VALUES ('later')")
    site.write({"cron/jobs.json": '{"jobs": []}', "settings.toml": "later = 1", "drafts/draft-0.md": "later"})
    site.write(
        {"drafts/new.md": "later", "sessions/new.jsonl": "{}\n", "drafts/zeroed.md": bytes(99), "drafts/cut.json": "{"}
    )
    return site


def is_old(site):
    return {
        "conversations": sql(site.root / "state.db", "SELECT count(*) FROM messages") == [(200,)],
        "schedules": "id" in (site.root / "cron/jobs.json").read_text(),
        "configuration": "ada" in (site.root / "settings.toml").read_text(),
        "files": (site.root / "drafts/draft-0.md").read_text() != "later",
    }


@pytest.mark.parametrize(
    ("options", "old"),
    [
        (["--layer", "conversations"], {"conversations", "schedules"}),
        (["--layer", "configuration", "--layer", "files"], {"configuration", "files"}),
        (["--path", "drafts/draft-0.md", "--path", "./cron/"], {"files", "schedules"}),
        (["--layer", "indexes"], set()),
    ],
)
def test_only_the_chosen_part_goes_back(moved_on, options, old):
    site, live = moved_on, trees.picture(moved_on.root)
    unchanged = {(path, facts) for path, facts in live.items() if (site.root / path).is_file()}
    plan = site.run("restore", "ada", "--dry-run", *options).stdout
    assert ("conversations and schedules share state.db, so they move together" in plan) == ("conversations" in old)
    assert not (site.folder / "state.lastgood").exists()
    site.restore(*options)
    assert {layer for layer, went_back in is_old(site).items() if went_back} == old
    assert (site.root / "sessions/new.jsonl").exists() == ("conversations" not in old)
    assert trees.picture(Path(site.quarantine()[0].path)).items() | trees.picture(site.root).items() >= unchanged
    assert sql(site.root / "state.db", "SELECT count(*) FROM search('later')") == [(int("indexes" in options),)]


def test_the_loss_is_shown_first_and_intact_newer_files_can_be_kept(moved_on):
    site = moved_on
    shown = site.restore("--rollback", "--until", "validate").stdout
    for words in (
        "messages: 201 rows now, 200 then",
        "cron/jobs.json: 0 entries now, 17 in",
        "drafts/new.md",
    ):
        assert words in shown
    site.restore("--keep", "drafts/", "--keep", "cron/")
    assert {layer for layer, went_back in is_old(site).items() if not went_back} == {"files"}
    assert sorted(path.name for path in site.root.glob("drafts/[!d]*")) == ["new.md"]


@pytest.mark.slow
def test_abort_leaves_the_live_state_and_can_start_the_agent_again(agent_site, demo_agent):
    site = agent_site
    site.backup()
    answer = demo_agent.ask("chat", "after the snapshot")
    site.restore("--until", "rebuild")
    assert "a restore was under way" in site.run("backup", "ada", status=1).stderr + site.run("snapshots", "ada").stdout
    assert "has not been replaced" in site.run("undo", "ada", "--confirm", "ada", status=2).stderr
    site.run("abort", "ada", "--reopen")
    assert eventually(lambda: (site.root / "run/mail.port").exists()) and demo_agent.ask("mail") == answer  # noqa: PT018
    assert site.quarantine() == []
    site.run("backup", "ada")


def test_undo_puts_the_old_state_back_and_quarantines_the_new(moved_on):
    site, live = moved_on, trees.picture(moved_on.root)
    site.restore("--rollback")
    site.write({"written since": "x"})
    assert "nothing to abort" in site.run("abort", "ada", status=2).stderr
    site.run("undo", "ada", status=2)
    site.run("undo", "ada", "--confirm", "ada")
    assert trees.picture(site.root) == live
    [entry] = site.quarantine()
    assert (entry.cause, Path(entry.path, "written since").exists()) == ("undone", True)


class Crash(BaseException):
    pass


@pytest.mark.parametrize("way", ["exchange", "rename", "in place"])
def test_the_host_side_can_die_at_every_write_of_promote_and_of_undo(site, monkeypatch, way):
    site.write({".env": "secret", ".lastgood/observations": "x"})
    good = state(site.root, times=False)
    site.backup()
    site.write({"notes/first.md": "ruined", "newer": "x"})
    broken = state(site.root, times=False)
    if way == "in place":
        (site.root / ".lastgood/restores").mkdir()
    if way == "rename":
        monkeypatch.setattr(durable, "exchange", lambda *_: False)
    restore_id = site.restore("--until", "rebuild", "--json").json["id"]
    session, agent, sync = Session(site.machine.home), site.operator.agent("ada"), durable.sync_folder

    def despite_crashes(operation, *arguments):
        """Each attempt gets one write further, counted from its own start. Every rename is followed by such a flush."""
        for limit in itertools.count(1):
            left = iter(range(limit - 1))
            monkeypatch.setattr(
                durable, "sync_folder", lambda path, left=left: sync(path) if next(left, None) is not None else _crash()
            )
            try:
                return operation.function(session, agent, restore_id, *arguments)
            except Crash:
                assert way != "exchange" or state(site.root, times=False) in (good, broken)
        return None

    replaced = despite_crashes(promotion.promote, "snapshot 1", [], ()).quarantined
    assert (state(site.root, times=False), state(Path(replaced.path), times=False)) == (good, broken)
    undone = despite_crashes(swap_back.undo, replaced.id, ()).entry
    assert (state(site.root, times=False), state(Path(undone.path), times=False)) == (broken, good)
    assert (site.root / ".lastgood/observations").exists()


def _crash():
    raise Crash


def test_a_root_that_is_a_link_or_lies_in_a_locked_folder(bare_site):
    site = bare_site
    real = site.folder / "locked/real"
    real.parent.mkdir()
    site.root.rename(real)
    site.root.symlink_to(real)
    real.parent.chmod(0o555)
    good = state(real)
    site.init().backup()
    site.write({"notes/first.md": "ruined"})
    site.restore(preexec_fn=without_root_powers)
    assert (site.root.is_symlink(), state(real)) == (True, good)
    assert site.backup().totals.files == 4


@pytest.mark.slow
def test_a_root_that_is_a_mount_point(bare_site):
    site = bare_site
    if subprocess.run([program("unshare"), "-rm", "true"]).returncode:
        lacking("this machine does not let users mount a small file system")
    script = """
        set -e; mount -t tmpfs small "$1"; echo good > "$1/note"
        "$0" init ada --root "$1" --vault "$2" --kit "$3"; "$0" backup ada; echo bad > "$1/note"
        "$0" restore ada --confirm ada; grep good "$1/note"; grep -r bad "$1/.lastgood/restores/quarantine"
        "$0" undo ada --confirm ada; grep bad "$1/note"
    """
    result = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script, LASTGOOD, site.root, site.vault, site.kit], capture_output=True
    )
    assert result.returncode == 0, result.stderr


def test_a_second_operator_sees_who_holds_the_restore_and_takes_it_over_on_the_record(site):
    site.backup()
    other = Machine(site.folder / "second")
    other.run("recover", site.kit)
    begun = site.restore("--until", "validate", "--json").json["id"]
    assert "holds the restore of 'ada'" in other.run("restore", "ada", "--confirm", "ada", status=2).stderr
    other.run("restore", "ada", "--confirm", "ada", "--take-over", "shift change", "--until", "rebuild")
    assert "holds the restore" in site.restore(status=2).stderr
    assert other.run("restore", "ada", "--confirm", "ada", "--json").json["id"] == begun
    assert "shift change" in site.run("report", "ada").stdout
    assert site.restore("--json").json["id"] == begun
    assert len(site.quarantine()) == 1


def test_a_lost_journal_and_a_killed_host_side_are_got_over(remote_agent_site, demo_agent, host):
    site = remote_agent_site
    site.backup()
    site.configure(canary_watch=60)
    with site.machine.start("restore", "ada", "--confirm", "ada") as restore:
        next(line for line in restore.stdout if "channel chat answers" in line)
        host.stop()
        assert "box" in restore.communicate()[1]
    host.start()
    (site.machine.home.state / "journal.db").unlink()
    site.configure(canary_watch=0)
    assert "Next step: canary" in site.restore("--dry-run").stdout
    site.restore()
    assert FIRST_MESSAGE in demo_agent.ask("mail")


def test_the_agent_moves_to_a_new_host_only_once_it_is_off_on_the_old(remote_agent_site, demo_agent, host, start_sshd):
    site = remote_agent_site
    start_sshd("new").introduce(site.machine, "newbox")
    trees.write(site.root, {"paths.json": f'{{"memory": "{site.root}/memory", "other": "{site.root}-2"}}'})
    site.configure(relocate=["paths.json"], commands=None, channels=None)
    site.backup()
    move = ["--to-host", "newbox", "--to-root", site.folder / "new/state"]
    assert "is still in use" in site.restore(*move, status=2).stderr
    demo_agent.stop()
    assert "Copied the vault" in site.restore("--until", "reconcile", status=1).stdout
    host.stop()
    assert "--vouch REASON" in site.restore(status=2).stderr
    site.restore("--vouch", "I pulled its plug")
    assert (
        site.folder / "new/state/paths.json"
    ).read_text() == f'{{"memory": "{site.folder}/new/state/memory", "other": "{site.root}-2"}}'
    assert (site.operator.agent("ada").host, site.backup().seq) == ("newbox", 3)


def test_the_installed_agent_and_the_profiles_checks_have_their_say(moved_on):
    site = moved_on
    check = {
        "name": "every task is this host's",
        "database": "state.db",
        "sql": "SELECT 1 FROM tasks WHERE :host != ''",
    }
    site.configure(checks=[check], commands={"validate": "test -e migrated"})
    assert "every task is this host's: not so for 1 row" in site.restore("--rollback", status=2).stderr
    site.configure(checks=None)
    assert "does not accept the staged state" in site.restore(status=2).stderr
    site.restore("--rollback", "--migrate", "touch migrated")
    assert (site.root / "migrated").exists()


def test_a_damaged_snapshot_can_be_put_in_place_if_it_is_all_there_is(site):
    trees.make_database(site.root / "state.db")
    trees.zero_page(site.root / "state.db", "messages")
    site.backup()
    durable.remove_tree(site.root)
    site.restore("--snapshot", "1", "--despite-damage", "the notes matter", status=1)
    assert (site.root / "notes/first.md").exists()


@pytest.mark.slow
def test_a_supervisor_that_restarts_the_agent_is_noticed(agent_site, demo_agent):
    site = agent_site
    site.backup()
    site.restore("--until", "stop")
    demo_agent.start()
    assert "something restarts it" in site.restore(status=2).stderr
    demo_agent.stop()
    site.restore("--until", "canary")
    demo_agent.stop()
    demo_agent.start()
    result = site.restore("--json", status=2)
    assert "restarted behind our back" in result.stderr
    assert (set(result.json["gates"].values()), result.json["next_step"]) == ({"closed"}, "canary")


@pytest.mark.slow
def test_the_canary_can_wait_for_a_persons_message(agent_site, demo_agent):
    site = agent_site
    site.backup()
    assert "No message reached" in site.restore("--await-message", "1s", status=2).stderr
    with site.machine.start("restore", "ada", "--confirm", "ada", "--await-message", "1m") as restore:
        next(line for line in restore.stdout if "Send the agent a message on chat" in line)
        demo_agent.ask("chat", "Are you there?")
        assert "A message arrived" in restore.communicate()[0]


def test_keep_takes_no_lock_and_does_not_go_with_a_migration(site):
    site.backup()
    site.write({"gateway.lock": "4242", "newer.md": "keep me"})
    assert "would miss the migration" in site.restore("--keep", "*", "--migrate", "true", status=2).stderr
    site.restore("--keep", "*")
    assert [(site.root / name).exists() for name in ("gateway.lock", "newer.md")] == [False, True]


def test_damage_in_what_a_partial_restore_keeps_is_not_blamed_on_the_snapshot(site):
    trees.make_database(site.root / "state.db")
    site.backup()
    trees.zero_page(site.root / "state.db", "messages")
    assert "Restore that too: --path state.db" in site.restore("--path", "notes", "--migrate", "true", status=2).stderr
    assert site.states() == ["unproven"]


def test_rows_that_were_edited_in_place_are_named_before_they_go_back_and_so_is_the_part(site):
    trees.make_database(site.root / "state.db")
    site.backup()
    trees.sql(site.root / "state.db", "UPDATE messages SET body = 'edited' WHERE id = 150")
    assert "table messages: rows differ" in site.restore("--path", "state.db", "--until", "validate").stdout
    assert "Only state.db goes back" in site.operator.latest_restore("ada").record(Step.PROMOTE).plan[0]


def test_a_stopped_database_is_compared_without_a_copy_and_stays_as_it_lies(site, same_process, monkeypatch):
    trees.make_database(path := site.root / "state.db")
    site.backup()
    crash = (
        "import os, sqlite3, sys; sqlite3.connect(sys.argv[1], isolation_level=None).execute(sys.argv[2]); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", crash, path, "INSERT INTO messages (body) VALUES ('late')"], check=True)
    before = trees.picture(site.root)
    monkeypatch.delattr(sqlite_files, "copy_stopped")
    assert site.quick_restore("1").losses.databases[0].rows == {"messages": (201, 200)}
    assert trees.picture(Path(site.quarantine()[0].path)) == before


def test_a_full_disk_while_paths_are_rewritten_leaves_the_file_for_the_next_try(site):
    site.write({"config.txt": b"/old/root/notes\n" * 100})
    (file := site.root / "config.txt").chmod(0o440)
    site.configure(relocate=["config.txt"])
    files = {placed.path: placed.entry for placed in describe_tree(site.root) if placed.entry.has_bytes}
    arguments = site.operator.agent("ada"), site.root, files, Path("/new/root"), "/old/root"
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, usual[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            startup_edits.prepare(*arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    startup_edits.prepare(*arguments)
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"/new/root/notes\n" * 100, 0o440)
    assert not list(site.root.glob(f"{durable.TEMPORARY_PREFIX}*"))
