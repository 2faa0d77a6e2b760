"""State that lies outside the root is saved, and goes back to where it was."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from lastgood.base import durable
from lastgood.errors import LastgoodError
from lastgood.restore.host import place_swap, promotion, swap_back
from lastgood.state import discovery
from support import trees
from support.machine import LASTGOOD
from support.programs import lacking, with_own_mounts
from support.site import said

NOBODY = 65534


@pytest.fixture(params=["same disk", "other disk"])
def outside(request, tmp_path):
    folder = (
        tmp_path / "dotfiles" if request.param == "same disk" else request.getfixturevalue("other_disk") / "dotfiles"
    )
    folder.mkdir()
    return folder


def link(site, name, target, files=None):
    trees.write(target, files or {})
    (site.root / name).symlink_to(target)
    return target


def contents(folder):
    return {path: facts for path, facts in trees.picture(folder, times=False).items() if ".lastgood-place" not in path}


@pytest.mark.slow
def test_a_linked_folder_and_file_go_through_backup_restore_undo_and_quarantine(site, outside):
    memory = link(site, "memory", outside / "memory", {"people.md": "Ines keeps bees", ".env": "TOKEN=1"})
    trees.write(outside, {"settings.toml": "name = 'ada'"})
    (site.root / "settings.toml").symlink_to(os.path.relpath(outside / "settings.toml", site.root))
    good, links = contents(outside), {name: os.readlink(site.root / name) for name in ("memory", "settings.toml")}
    assert f"{memory} as memory" in said(site.backup())
    assert site.drill().state == "proven"
    copy = site.extract()
    assert not (copy / "memory").is_symlink()
    assert sorted(os.listdir(copy / "memory")) == ["people.md"]
    assert site.run("cat", "ada", "1", "memory/people.md").stdout.strip() == "Ines keeps bees"

    trees.write(outside, {"memory/people.md": "poisoned", "memory/later.md": "later", "settings.toml": "name = 'x'"})
    broken = contents(outside)
    assert "memory/later.md" in site.run("diff", "ada", "1", "live").stdout
    assert f"{memory} is replaced" in site.run("restore", "ada", "--dry-run").stdout
    assert "memory/later.md" in site.restore().stdout
    assert contents(outside) == good
    assert {name: os.readlink(site.root / name) for name in links} == links

    [entry] = site.quarantine()
    assert "Every file matches" in site.run("quarantine", "inspect", "ada", entry.id).stdout
    assert "memory/later.md" in site.run("quarantine", "compare", "ada", entry.id).stdout
    site.run("quarantine", "export", "ada", entry.id, site.folder / "exported")
    assert (site.folder / "exported/memory/people.md").read_text() == "poisoned"

    site.run("undo", "ada", "--confirm", "ada")
    assert contents(outside) == broken
    [undone] = site.quarantine()
    site.run("quarantine", "reinstate", "ada", undone.id, "--confirm", "ada")
    assert contents(outside) == good
    assert (site.root / "memory").is_symlink()
    for entry in site.quarantine():
        site.run("quarantine", "purge", "ada", entry.id, "--confirm", "ada")
    assert sorted(os.listdir(outside)) == ["memory", "settings.toml"]


@pytest.mark.parametrize("gone", ["the root", "the place", "both", "the link"])
@pytest.mark.slow
def test_after_a_wipe_the_link_and_its_target_come_back(site, outside, gone):
    memory = link(site, "memory", outside / "deep/memory", {"people.md": "Ines keeps bees"})
    site.backup()
    trees.write(memory, {"later.md": "later"})
    for folder in {"the root": [site.root], "the place": [outside], "both": [site.root, outside]}.get(gone, []):
        shutil.rmtree(folder)
    if gone == "the link":
        (site.root / "memory").unlink()
        site.write({"memory/fresh.md": "seeded anew"})
    shown = site.restore().stdout
    assert (site.root / "memory").readlink() == memory
    assert os.listdir(memory) == ["people.md"]
    assert site.backup().state == "unproven"
    if gone in ("the root", "the link"):
        assert "memory/later.md" in shown
        site.run("quarantine", "export", "ada", site.quarantine()[0].id, site.folder / "exported")
        kept = {file.name for file in (site.folder / "exported").rglob("*.md")}
        assert kept >= ({"later.md", "fresh.md"} if gone == "the link" else {"later.md"})
    site.run("undo", "ada", "--confirm", "ada")
    assert (memory / "later.md").exists() == (gone in ("the root", "the link"))


def test_what_the_agents_settings_point_to_is_saved_and_leaves_no_trace_in_the_root(bare_site, machine):
    site, workspace = bare_site, machine.folder / "clawd"
    trees.write(workspace, {"MEMORY.md": trees.prose("memory", 3000)})
    site.write({"config.json": json.dumps({"workspace": "~/clawd"})})
    setting_up = site.run("init", "ada", "--root", site.root, "--vault", site.vault, "--kit", site.kit)
    assert f"{workspace} as workspace" in setting_up.text
    site.backup()
    (workspace / "MEMORY.md").write_text("")
    assert "workspace/MEMORY.md fell from 3 kB to nothing" in said(site.backup())
    site.restore()
    assert (workspace / "MEMORY.md").read_text() == trees.prose("memory", 3000)
    assert not (site.root / "workspace").exists()


@pytest.mark.parametrize(
    ("runtime", "file", "settings", "saved_as"),
    [
        ("openclaw", "openclaw.json", '{agents: {defaults: {workspace: "~/kept"}}} // JSON5', "workspace"),
        ("openclaw", "openclaw.json", '{"agents": {"list": [{"id": "ops", "workspace": "~/kept"}]}}', "workspace-ops"),
        ("openclaw", "openclaw.json", '{"agents": {"entries": {"ops": {"agentDir": "~/kept"}}}}', "agents/ops/agent"),
        ("openclaw", "openclaw.json", '{"skills": {"load": {"extraDirs": ["~/kept"]}}}', "extra-skills/kept"),
        ("hermes", "config.yaml", "skills:\n  external_dirs:\n    - ~/kept\n", "external-skills/kept"),
        (
            "hermes",
            "profiles/work/config.yaml",
            "skills: {external_dirs: ['~/kept']}",
            "profiles/work/external-skills/kept",
        ),
    ],
)
def test_the_profiles_know_where_their_agents_settings_point(site, machine, runtime, file, settings, saved_as):
    trees.write(machine.folder / "kept", {"only.md": "the only copy"})
    site.write({file: settings})
    site.configure(runtime=runtime)
    site.quick_backup()
    assert (site.extract() / saved_as / "only.md").read_text() == "the only copy"


@pytest.mark.slow
def test_a_linked_database_is_saved_with_its_log_and_its_old_log_leaves_with_it(site, outside):
    database = outside / "real.db"
    trees.make_database(database)
    (site.root / "state.db").symlink_to(database)
    with closing(sqlite3.connect(database)) as running:
        running.execute("INSERT INTO messages (body) VALUES ('in the log')")
        running.commit()
        site.backup()
        running.execute("DELETE FROM messages")
        running.commit()
        assert "in use" in site.restore(status=2).stderr
        log = (outside / "real.db-wal").read_bytes()
    (outside / "real.db-wal").write_bytes(log)
    site.restore()
    assert trees.sql(site.root / "state.db", "SELECT count(*) FROM messages") == [(201,)]
    site.run("quarantine", "export", "ada", site.quarantine()[0].id, site.folder / "exported")
    assert (site.folder / "exported/state.db-wal").read_bytes() == log


def test_bad_links_are_named_and_the_rest_is_saved(site, machine, tmp_path):
    (site.root / "loop").symlink_to("loop")
    (site.root / "dangling").symlink_to(tmp_path / "not-mounted/data")
    (site.root / "home").symlink_to(machine.folder)
    (site.root / "python").symlink_to("/usr/lib")
    link(site, "outer", tmp_path / "outer", {"inner/note.md": "saved once"})
    (site.root / "inner").symlink_to(tmp_path / "outer/inner")
    (tmp_path / "outer/back").symlink_to(site.root)
    result = site.backup()
    for words in ("a loop of links", "not mounted", "home (", "installed code", "saved as outer/inner"):
        assert words in said(result)
    assert (result.state, result.totals.files) == ("unproven", 3)
    before = trees.picture(site.root, times=False)
    site.restore()
    assert {path: trees.picture(site.root, times=False)[path] for path in before} == before
    assert (site.root / "inner/note.md").read_text() == "saved once"


@pytest.mark.slow
def test_a_place_behind_a_link_in_another_place(site, outside, tmp_path):
    link(site, "workspace", outside / "workspace", {"SOUL.md": "kind"})
    trees.write(tmp_path / "vault-of-notes", {"first.md": "first"})
    (outside / "workspace/memory").symlink_to(tmp_path / "vault-of-notes")
    site.backup()
    for folder in (site.root, outside / "workspace", tmp_path / "vault-of-notes"):
        shutil.rmtree(folder)
    site.restore()
    assert (outside / "workspace/memory").readlink() == tmp_path / "vault-of-notes"
    assert (site.root / "workspace/memory/first.md").read_text() == "first"


def test_a_place_that_goes_missing_is_a_fault_until_it_is_back_or_accepted(site, tmp_path):
    disk = link(site, "memory", tmp_path / "disk/memory", {"people.md": trees.prose("people", 900)}).parent
    site.quick_backup()
    disk.rename(tmp_path / "unmounted")
    assert "The place memory is missing" in said(site.quick_backup())
    assert site.drill().state == site.quick_backup().state == "suspect"
    (tmp_path / "unmounted").rename(disk)
    assert site.quick_backup().state == "unproven"
    shutil.rmtree(disk)
    site.operator.accept("ada", str(site.quick_backup().seq), "that disk is gone for good")
    assert site.quick_backup().state == "unproven"


def test_a_place_past_the_limits_is_named_and_the_rest_is_saved(site, tmp_path, monkeypatch):
    link(site, "memory", tmp_path / "huge", {f"{number}.md": "x" for number in range(60)})
    monkeypatch.setattr(discovery, "MAX_ENTRIES", 50)
    result = site.quick_backup()
    assert (result.state, result.totals.files) == ("suspect", 2)
    assert str(tmp_path / "huge") in said(result)


def test_the_operator_adds_and_ignores_places(site, tmp_path):
    shared = link(site, "shared", tmp_path / "shared", {"theirs.md": "theirs"})
    trees.write(tmp_path / ".honcho", {"facts.md": "facts"})
    site.configure(places=[str(tmp_path / ".honcho")], ignore_places=[str(shared)])
    assert "the settings ignore it" in said(site.backup())
    trees.write(tmp_path, {".honcho/facts.md": "wrong", "shared/theirs.md": "changed"})
    site.restore()
    assert [(tmp_path / name).read_text() for name in (".honcho/facts.md", "shared/theirs.md")] == ["facts", "changed"]
    assert sorted(os.listdir(site.root)) == [
        "RESTORE-BRIEFING.json",
        "RESTORE-BRIEFING.md",
        "config.json",
        "notes",
        "shared",
    ]


def test_a_partial_restore_touches_only_the_places_that_it_takes_from(site, tmp_path):
    memory = link(site, "memory", tmp_path / "memory", {"a.md": "a", "b.md": "b"})
    skills = link(site, "skills", tmp_path / "skills", {"s.md": "s"})
    site.backup()
    trees.write(tmp_path, {"memory/a.md": "A", "memory/b.md": "B", "skills/s.md": "S"})
    inode = skills.stat().st_ino
    site.restore("--path", "memory/a.md")
    assert [(site.root / name).read_text() for name in ("memory/a.md", "memory/b.md", "skills/s.md")] == ["a", "B", "S"]
    assert skills.stat().st_ino == inode
    site.run("bring-back", "ada", "1", "memory/b.md", "--confirm", "ada")
    assert (memory / "b.md").read_text() == "b"


@pytest.mark.slow
def test_held_work_in_a_place_is_held_and_released(site, outside):
    link(site, "spool", outside / "spool", {"1.json": '{"to": "Ines"}', "README.md": "waiting mail"})
    site.configure(queues=[{"files": "spool/*.json", "removed_when_done": True}])
    site.backup()
    site.restore()
    assert not (outside / "spool/1.json").exists()
    site.run("held", "release", "ada", "--verdict", "not-done")
    assert sorted(os.listdir(outside / "spool")) == ["1.json", "README.md"]


def test_nothing_is_written_where_the_plan_did_not_say(site, tmp_path):
    memory = link(site, "memory", tmp_path / "dotfiles/memory", {"people.md": "Ines"})
    trees.write(tmp_path / "elsewhere", {"memory/theirs.md": "theirs"})
    site.backup()
    site.restore("--until", "rebuild")
    shutil.rmtree(memory.parent)
    memory.parent.symlink_to(tmp_path / "elsewhere")
    assert "a link now leads elsewhere" in site.restore(status=2).stderr
    site.run("abort", "ada")
    assert trees.picture(tmp_path / "elsewhere").keys() == {"memory", "memory/theirs.md"}


def test_a_snapshot_cannot_send_a_place_into_the_home_folder(site, machine, tmp_path, monkeypatch):
    link(site, "keys", machine.folder / ".ssh", {"authorized_keys": "the agent's own line"})
    with monkeypatch.context() as patch:
        patch.setattr(discovery, "_is_credential", lambda *_: False)
        site.quick_backup()
    trees.write(machine.folder, {".ssh/authorized_keys": "the owner's"})
    assert "comes back inside the root" in site.restore(status=1).stdout
    assert (machine.folder / ".ssh/authorized_keys").read_text() == "the owner's"


def test_root_reads_a_place_with_the_rights_of_the_agents_owner(site, other_disk):
    if os.geteuid():
        lacking("only root can act for another user")
    other_disk.chmod(0o755)
    link(site, "memory", other_disk / "memory", {"open.md": "open", "roots.md": "root's own secret"})
    link(site, "skills", other_disk / "closed", {"roots.md": "root's own secret"}).chmod(0o700)
    (other_disk / "memory/roots.md").chmod(0o600)
    os.chown(site.root, NOBODY, NOBODY)
    result = site.backup()
    assert result.state == "suspect"
    assert "memory/roots.md" in said(result)
    assert "owner may not read" in said(result)
    assert [file.name for file in site.extract().rglob("*.md") if not file.is_symlink()].count("roots.md") == 0
    assert (site.extract() / "memory/open.md").exists()


@pytest.mark.slow
def test_a_place_that_is_a_mount_point_and_one_whose_disk_is_away(site, tmp_path):
    (tmp_path / "disk").mkdir()
    (site.root / "memory").symlink_to(tmp_path / "disk")
    script = """
        mount -t tmpfs small "$2"; echo good > "$2/note.md"; "$1" backup ada
        echo bad > "$2/note.md"; "$1" restore ada --confirm ada; echo "restored: $(cat "$2/note.md")"
        "$1" undo ada --confirm ada; echo "undone: $(cat "$2/note.md")"
        umount "$2"; "$1" restore ada --confirm ada || echo "refused: $(ls -A "$2")."
    """
    output = with_own_mounts(script, LASTGOOD, tmp_path / "disk")
    for words in ("restored: good", "undone: bad", "is not mounted", "refused: ."):
        assert words in output


@pytest.mark.slow
def test_a_restore_and_its_undo_that_fail_at_any_rename_finish_when_run_again(site, outside, monkeypatch):
    link(site, "memory", outside / "memory", {"people.md": "good"})
    trees.write(outside, {"persona.md": "good"})
    (site.root / "persona.md").symlink_to(outside / "persona.md")
    site.backup()
    good, rename = contents(outside), durable.rename
    trees.write(outside, {"memory/people.md": "bad", "persona.md": "bad"})
    broken = contents(outside)
    site.restore("--rollback", "--until", "rebuild")
    restore, agent = site.operator.latest_restore("ada"), site.operator.agent("ada")

    def stumbling(operation):
        """Each attempt gets one rename further, and fails just after it."""

        def rename_and_fail(source, target):
            rename(source, target)
            if "places" in (*source.parts, *target.parts) or place_swap.AREA_AT_PLACE in f"{source}{target}":
                raise OSError("the power is gone")

        with monkeypatch.context() as patch, site.session() as session:
            patch.setattr(durable, "rename", rename_and_fail)
            for failures in range(30):
                try:
                    return operation(session), failures
                except LastgoodError:
                    continue
        raise AssertionError("it never finished")

    promoted, failures = stumbling(
        lambda on: promotion.promote.function(on, agent, restore.id, "1", [], restore.places)
    )
    assert (contents(outside), failures > 5) == (good, True)
    entry = promoted.quarantined.id
    _, failures = stumbling(lambda on: swap_back.undo.function(on, agent, restore.id, entry, restore.places))
    assert (contents(outside), failures > 3) == (broken, True)
