"""Losses are seen part by part, and an acceptance covers what it shows."""

import gzip
import json
import shutil

import pytest

from lastgood.admin.upkeep import expiry
from lastgood.ledger.key_log import Retention
from support import trees
from support.calendar import Calendar
from support.programs import git
from support.site import said
from support.trees import add_rows, prose, sql


def in_database(statement):
    return lambda site: sql(site.root / "agent.db", statement)


def reseed(site):
    site.write(
        {
            name: f"# {name}\n\nFill this in.\n"
            for name in (file.relative_to(site.root) for file in site.root.rglob("*.md"))
        }
    )


LOSSES = {
    "MEMORY.md fell from 20 kB to nothing since snapshot 1.": lambda site: site.write({"MEMORY.md": ""}),
    "MEMORY.md fell from 20 kB to nothing since snapshot 1: it is gone": lambda site: (
        site.root / "MEMORY.md"
    ).unlink(),
    "MEMORY.md fell from 20 kB to 2 kB": lambda site: site.write({"MEMORY.md": prose("memory", 2000)}),
    "MEMORY.md fell from 20 kB to nothing": lambda site: site.write({"MEMORY.md": bytes(20_000)}),
    "MEMORY.md had 20 kB, and has become unreadable": lambda site: site.write({"MEMORY.md": trees.noise(20_000)}),
    "notes/3.md fell from 2 kB to nothing": lambda site: site.write({"notes/3.md": "\n"}),
    "notes/0.md fell from 2 kB to 28 B": reseed,
    "The folder notes fell from 13 files to nothing": lambda site: shutil.rmtree(site.root / "notes"),
    "config.json fell from 1 value to nothing": lambda site: site.write({"config.json": "{}"}),
    "messages in agent.db fell from 200 rows to 50 rows": in_database("DELETE FROM messages WHERE id > 50"),
    "messages.body in agent.db fell from 12 kB to nothing": in_database("UPDATE messages SET body = NULL"),
    "messages in agent.db fell from 200 rows to nothing since snapshot 1: it is gone": in_database(
        "DROP TABLE messages"
    ),
    "The database agent.db fell from 200 rows to nothing": lambda site: (site.root / "agent.db").unlink(),
}


@pytest.mark.parametrize("words", LOSSES)
def test_a_finding_says_what_was_lost_and_how_much(furnished, words):
    LOSSES[words](furnished)
    assert words in said(furnished.quick_backup())
    assert words in " ".join(loss.message for loss in furnished.operator.losses("ada", "2"))
    assert furnished.quick_backup().state == "suspect"
    assert furnished.last_good() == 1


ORDINARY = {
    "memory is rewritten shorter": lambda site: site.write({"MEMORY.md": prose("rewritten", 9000)}),
    "a note is deleted": lambda site: (site.root / "notes/3.md").unlink(),
    "notes are filed away": lambda site: (
        (site.root / "archive").mkdir(),
        (site.root / "notes").rename(site.root / "archive/notes"),
    ),
    "notes are merged": lambda site: (
        shutil.rmtree(site.root / "notes"),
        site.write({"notes/all.md": prose("all", 15_000)}),
    ),
    "a table is renamed": in_database("ALTER TABLE messages RENAME TO turns"),
    "a column is renamed": in_database("ALTER TABLE messages RENAME body TO content"),
    "a database is renamed": lambda site: (site.root / "agent.db").rename(site.root / "main.db"),
    "a folder is excluded": lambda site: site.configure(exclude=["/notes/"]),
    "a table is called volatile": lambda site: (
        site.configure(volatile=["*:messages"]),
        in_database("DELETE FROM messages")(site),
    ),
}


@pytest.mark.parametrize("change", ORDINARY)
def test_ordinary_changes_raise_no_alarm(furnished, change):
    ORDINARY[change](furnished)
    for _ in range(2):
        result = furnished.quick_backup()
        assert result.state == "unproven", said(result)


def test_a_small_agent_that_loses_its_few_rows_and_files(site):
    site.write({"SOUL.md": "Be kind."})
    add_rows(site.root / "agent.db", "facts", 2)
    site.quick_backup()
    (site.root / "SOUL.md").unlink()
    sql(site.root / "agent.db", "DELETE FROM facts")
    found = said(site.quick_backup())
    assert "SOUL.md fell from 8 B" in found
    assert "fell from 2 rows" in found


@pytest.mark.slow
def test_git_history_that_is_wiped_or_begun_again(furnished):
    git(furnished.root, "init")
    for number in range(4):
        git(furnished.root, "commit", "--allow-empty", "-m", f"day {number}")
    furnished.quick_backup()
    git(furnished.root, "gc", "--prune=now")
    assert furnished.quick_backup().state == "unproven"
    shutil.rmtree(furnished.root / ".git")
    assert "The git history .git fell from 4 commits to nothing" in said(furnished.quick_backup())


def test_a_slow_leak_is_seen_and_expiry_keeps_the_snapshot_from_before_it(furnished, monkeypatch):
    site, calendar = furnished, Calendar(monkeypatch, 0)
    site.operator.set_retention("ada", Retention(daily=2))

    def night():
        calendar.next_day()
        result = site.quick_backup()
        [expired] = expiry.expire_vault(str(site.vault), [], dry_run=False)
        return result, expired.kept

    for _ in range(8):
        sql(site.root / "agent.db", "DELETE FROM messages WHERE id IN (SELECT id FROM messages LIMIT 25)")
        result, kept = night()
        if result.state == "suspect":
            break
    assert "fell from 200 rows to 100 rows since snapshot 1" in said(result)
    for _ in range(5):
        result, kept = night()
    assert kept[1] == ["holds what went missing"]
    assert "daily" in kept[result.seq - 1]
    assert sql(site.extract(1) / "agent.db", "SELECT count(*) FROM messages") == [(200,)]
    site.operator.accept("ada", "latest", "old messages are pruned")
    result, kept = night()
    assert (result.state, 1 in kept) == ("unproven", False)


def test_accept_names_each_loss_and_covers_no_other(furnished):
    site = furnished
    shutil.rmtree(site.root / "notes")
    site.quick_backup()
    site.quick_backup()
    sql(site.root / "agent.db", "DELETE FROM messages")
    site.quick_backup()
    assert "messages in agent.db" in site.run("accept", "ada", "latest", "--dry-run").text
    shown = site.run("accept", "ada", "2", "--note", "the notes have moved to a wiki").text
    assert "The folder notes" in shown
    assert "messages" not in shown
    assert site.states() == ["unproven", "unproven", "unproven", "suspect"]
    found = said(site.quick_backup())
    assert "messages in agent.db" in found
    assert "notes" not in found


def test_a_further_loss_in_the_same_part_needs_an_acceptance_of_its_own(furnished):
    sql(furnished.root / "agent.db", "DELETE FROM messages WHERE id > 80")
    furnished.quick_backup()
    sql(furnished.root / "agent.db", "DELETE FROM messages")
    furnished.quick_backup()
    furnished.operator.accept("ada", "2", "pruned")
    assert furnished.last_good() == 2


def test_one_loss_of_two_is_accepted_and_the_other_restored(furnished):
    site = furnished
    shutil.rmtree(site.root / "notes")
    site.write({"MEMORY.md": ""})
    site.quick_backup()
    assert "Did you mean 'notes'" in site.run("accept", "ada", "2", "--part", "note", "--note", "x", status=2).stderr
    assert (
        "Not accepted: MEMORY.md" in site.run("accept", "ada", "2", "--part", "notes", "--note", "meant", status=1).text
    )
    assert site.last_good() == 1
    site.restore("--path", "MEMORY.md")
    assert site.quick_backup().state == "unproven"


def test_a_partial_restore_undoes_no_other_loss(furnished):
    furnished.write({"MEMORY.md": ""})
    sql(furnished.root / "agent.db", "DELETE FROM messages")
    furnished.quick_backup()
    furnished.restore("--path", "MEMORY.md")
    found = said(furnished.quick_backup())
    assert "messages in agent.db" in found
    assert "MEMORY.md" not in found


def test_a_host_that_was_reset_still_sees_a_loss_and_accept_names_it(furnished):
    (furnished.root / "MEMORY.md").unlink()
    shutil.rmtree(furnished.machine.home.hosted_folder)
    furnished.operator.enrol("ada")
    assert "A file whose name is not known here fell from 20 kB" in said(furnished.quick_backup())
    assert "MEMORY.md fell from 20 kB" in furnished.run("accept", "ada", "2", "--dry-run").text


def test_snapshots_are_marked_bad_on_every_machine_and_that_is_taken_back(furnished):
    site = furnished
    for number in range(3):
        site.write({"SOUL.md": prose(f"poison {number}", 9000)})
        site.quick_backup()
    assert "Last good is snapshot 1" in site.run("mark-bad", "ada", "2..4", "--note", "a poisoned soul").stdout
    site.run("catalogue", "rebuild")
    assert site.states() == ["unproven", "suspect", "suspect", "suspect"]
    assert "a poisoned soul" in site.run("--audit", "snapshots", "ada").stdout
    assert "snapshot 2-4" in site.run("log", "ada").stdout
    assert "--undo" in site.run("accept", "ada", "4", "--note", "x", status=2).stderr
    assert site.drill(4).state == "suspect"
    (site.root / "SOUL.md").unlink()
    assert site.quick_backup().state == "unproven"
    site.run("mark-bad", "ada", "2", "--undo", "--note", "that one was clean")
    assert site.states()[:4] == ["unproven", "unproven", "suspect", "suspect"]
    site.run("mark-bad", "ada", "2", "--undo", "--note", "again", status=2)


def test_a_snapshot_that_a_restore_rejected_is_bad_after_this_machine_is_lost(site):
    site.configure(required=["secret.yaml"])
    site.write({"secret.yaml": "api_key: sk-MADEUP-4711 model: large\n"})
    site.backup()
    shown = site.restore(status=2).text + site.run("abort", "ada").text
    shown += site.run("--audit", "snapshots", "ada").text + site.run("--audit", "quarantine", "list", "ada").text
    assert "secret.yaml does not parse (at line 1)" in shown
    assert "MADEUP" not in shown + site.run("log", "ada").text
    shutil.rmtree(site.machine.home.state)
    site.run("recover", site.kit)
    assert site.states() == ["damaged"]


def test_with_no_good_snapshot_a_restore_offers_the_best_and_names_its_flaws(site):
    site.configure(required=["never-there.md"])
    site.write({"MEMORY.md": prose("memory", 5000)})
    site.backup()
    site.write({"MEMORY.md": ""})
    site.backup()
    plan = site.run("restore", "ada", "--rollback", "--dry-run").stdout
    assert "snapshot 1 is the best. never-there.md is required, and missing" in plan
    assert "--despite-damage" in site.restore("--rollback", status=2).stderr
    assert site.operator.latest_restore("ada") is None
    site.restore("--rollback", "--despite-damage", "it is all that we have", status=1)
    assert (site.root / "MEMORY.md").read_text() == prose("memory", 5000)


def approved(*users):
    return {"pairing/telegram-approved.json": json.dumps({user: {"name": user, "approved_at": 1} for user in users})}


def test_revoking_the_only_member_of_an_access_list_is_no_loss(furnished):
    furnished.configure(own=["*-approved.json"])
    furnished.write(approved("alice"))
    furnished.quick_backup()
    furnished.write(approved())
    (furnished.root / "MEMORY.md").write_text("")
    assert furnished.operator.plan_restore("ada", None).part.found == (b"MEMORY.md",)
    furnished.write({"MEMORY.md": prose("memory", 20_000)})
    assert [furnished.quick_backup().state for _ in range(2)] == ["unproven", "unproven"]


@pytest.mark.parametrize(("users", "left"), [("abc", "{}"), (["alice"], ""), (["alice"], '{"alice": {')])
def test_an_access_list_that_is_wiped_or_torn_is_a_loss(furnished, users, left):
    furnished.configure(own=["*-approved.json"])
    furnished.write(approved(*users))
    furnished.quick_backup()
    furnished.write(dict.fromkeys(approved(), left))
    assert furnished.quick_backup().state == "suspect"


@pytest.mark.parametrize(
    ("columns", "settings", "state"),
    [
        ("payload, status", {}, "unproven"),
        ("payload, status, cron", {}, "suspect"),
        ("title, status", {}, "suspect"),
        ("payload, status", {"not_queues": ["agent.db:jobs"]}, "suspect"),
    ],
)
def test_only_a_table_of_one_time_work_may_drain(furnished, columns, settings, state):
    database = furnished.root / "agent.db"
    furnished.configure(**settings)
    sql(database, f"CREATE TABLE jobs ({columns})")
    sql(database, "INSERT INTO jobs (status) SELECT 'pending' FROM messages")
    furnished.quick_backup()
    sql(database, "DELETE FROM jobs")
    assert furnished.quick_backup().state == state


@pytest.mark.parametrize(
    ("name", "is_missed"),
    [
        ("memory/friends.md", True),
        ("var/lib/memories.jsonl", True),
        ("system-prompt.txt", True),
        ("instructions.md", True),
        ("memory/2026-03-01.md", False),
        ("memory/draft-letter.md", False),
        ("notes/finished.md", False),
        ("downloads/memory.md", False),
        ("backups/monday/memory.md", False),
    ],
)
def test_a_deleted_memory_or_prompt_is_missed_and_a_note_is_not(furnished, name, is_missed):
    furnished.write({name: prose("gone", 16_000), "memory/places.md": prose("places", 15_000)})
    furnished.backup()
    (furnished.root / name).unlink()
    [status] = json.loads(furnished.run("status", "ada", "--json", status=2 if is_missed else 1).stdout)
    assert status["live"] == ("damaged" if is_missed else "sound")
    assert (f"{name} fell from 16 kB to nothing" in said(furnished.quick_backup())) == is_missed
    assert furnished.last_good() == (2 if is_missed else 3)


@pytest.mark.parametrize("into", ["memory/people.md", "memory/places.md", "old/friends.md", "MEMORY.md"])
def test_a_memory_that_is_moved_or_merged_is_not_missed(furnished, into):
    friends, target = prose("friends", 16_000), furnished.root / into
    furnished.write({"memory/friends.md": friends, "memory/places.md": prose("places", 15_000)})
    furnished.quick_backup()
    (furnished.root / "memory/friends.md").unlink()
    furnished.write({into: target.read_text() + friends[:9000] if target.exists() else friends})
    assert furnished.quick_backup().state == "unproven"


@pytest.mark.parametrize(("members", "state"), [(2, "unproven"), (3, "suspect")])
@pytest.mark.parametrize("kind", ["text", "table"])
def test_two_members_of_a_plain_access_list_may_be_revoked_at_once(furnished, kind, members, state):
    furnished.configure(own=["*:allowlist"])
    furnished.write({"allowlist.txt": "".join(f"person-{number}@example.org\n" for number in range(members))})
    add_rows(furnished.root / "agent.db", "allowlist", members)
    furnished.quick_backup()
    if kind == "text":
        furnished.write({"allowlist.txt": ""})
    else:
        sql(furnished.root / "agent.db", "DELETE FROM allowlist")
    assert furnished.quick_backup().state == state


@pytest.mark.parametrize(("compressed", "state"), [(5, "unproven"), (1, "suspect")])
def test_sessions_may_be_compressed_in_place_but_not_dropped(furnished, compressed, state):
    sessions = {f"sessions/{number}.txt": prose(f"session {number}", 3000) * 10 for number in range(5)}
    furnished.write(sessions)
    furnished.quick_backup()
    shutil.rmtree(furnished.root / "sessions")
    furnished.write({f"{name}.gz": gzip.compress(sessions[name].encode()) for name in list(sessions)[:compressed]})
    assert [furnished.quick_backup().state for _ in range(2)] == [state, state]


def test_a_to_do_list_and_a_scratch_file_may_be_cleared(furnished):
    names = ("todo.txt", "workspace/scratchpad.md")
    furnished.write({name: prose(name, 800) for name in names})
    furnished.quick_backup()
    furnished.write(dict.fromkeys(names, ""))
    assert furnished.quick_backup().state == "unproven"


@pytest.mark.slow
def test_status_sees_a_git_history_that_cannot_be_read(furnished):
    git(furnished.root, "init")
    git(furnished.root, "commit", "--allow-empty", "-m", "the first day")
    furnished.backup()
    assert "sound" in furnished.run("status", "ada", status=1).stdout
    furnished.write({".git/HEAD": ""})
    assert "The git history .git had 1 commit" in furnished.run("status", "ada", status=2).text
