"""A copy holds all that the agent has committed, or the snapshot says that it may not."""

import io
import os
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing

import pytest

from lastgood.backup import file_reader
from lastgood.state import file_content
from support import trees
from support.machine import LASTGOOD
from support.programs import git, lacking, program, with_own_mounts
from support.site import said


def meanwhile(monkeypatch, path, act):
    """Acts once, just as a backup has read that file."""
    read, waiting = file_reader.FileReader.read, [act]

    def read_and_act(reader, found, *arguments, **options):
        result = read(reader, found, *arguments, **options)
        if found.path == path and waiting:
            waiting.pop()()
        return result

    monkeypatch.setattr(file_reader.FileReader, "read", read_and_act)


@pytest.mark.parametrize("second_name", ["a-first.db", "z-last.db", "backups/copy", "../outside.db"])
@pytest.mark.parametrize("written_as", ["the first", "the second"])
def test_a_database_with_two_names_is_saved_with_the_rows_in_its_log(site, second_name, written_as):
    trees.make_database(site.root / "state.db")
    (site.root / "backups").mkdir()
    os.link(site.root / "state.db", site.root / second_name)
    with closing(sqlite3.connect(site.root / ("state.db" if written_as == "the first" else second_name))) as running:
        running.execute("INSERT INTO messages (body) VALUES ('not yet checkpointed')")
        running.commit()
        assert site.backup().state == "unproven"
    assert trees.sql(site.extract() / "state.db", "SELECT count(*) FROM messages") == [(201,)]


def test_a_database_whose_log_was_deleted_under_its_writer_is_not_proven(site):
    trees.make_database(site.root / "state.db")
    with closing(sqlite3.connect(site.root / "state.db")) as running:
        running.execute("INSERT INTO messages (body) VALUES ('in a log without a name')")
        running.commit()
        (site.root / "state.db-wal").unlink()
        assert "state.db is not saved whole" in said(site.backup())


def test_an_encrypted_database_is_saved_if_it_holds_still_and_named_if_not(site, monkeypatch):
    site.write({"state.db": trees.noise(40_960), "state.db-wal": trees.noise(8000, 1)})
    still = site.quick_backup()
    assert (still.state, "cannot open it to check it" in said(still)) == ("unproven", True)
    read_stable = file_content.read_stable

    def read_and_commit(*arguments):
        reading = read_stable(*arguments)
        with open(site.root / "state.db", "ab") as database:
            database.write(trees.noise(4096))
        return reading

    monkeypatch.setattr(file_content, "read_stable", read_and_commit)
    assert "state.db is not saved whole (SQLite cannot open it, and it was being written)" in said(site.quick_backup())


@pytest.mark.parametrize("after", [b".git/HEAD", b".git/index", b".git/refs/heads/main", b".git/objects/info/marker"])
@pytest.mark.parametrize("then", ["commit", "gc"])
@pytest.mark.slow
def test_a_repository_comes_back_whole_whenever_git_ran(site, monkeypatch, after, then):
    def commit():
        site.write({"notes/new.md": trees.noise(9, len(git(site.root, "reflog", "--all"))).hex()})
        git(site.root, "add", "notes")
        git(site.root, "commit", "-m", "more")

    git(site.root, "init", "--initial-branch", "main")
    commit()
    site.write({".git/objects/info/marker": "read before the objects", ".git/config.lock": ""})
    meanwhile(monkeypatch, after, lambda: (commit(), then == "gc" and git(site.root, "gc", "--prune=now")))
    site.quick_backup()
    assert site.drill().state == "proven"
    copy = site.extract()
    git(copy, "fsck")
    assert git(copy, "log", "--oneline")
    assert not list(copy.rglob("*.lock"))


@pytest.mark.parametrize("new_name", ["a-done", "y-later", "notes/within"])
def test_a_folder_that_is_renamed_during_the_walk_is_saved_under_one_name(site, monkeypatch, new_name):
    site.write({"x-journal/only.md": "the only copy"})
    last = b"notes/first.md" if "/" not in new_name else b"other/file.md"
    site.write({"other/file.md": "read after the notes"})
    meanwhile(monkeypatch, last, lambda: (site.root / "x-journal").rename(site.root / new_name))
    site.quick_backup()
    assert [file.read_text() for file in site.extract().rglob("only.md")] == ["the only copy"]


@pytest.mark.slow
def test_acls_and_extended_attributes_come_back(site):
    diary, folder = site.root / "notes/first.md", site.root / "notes"
    try:
        os.setxattr(diary, "user.origin", b"\x00typed")
    except OSError:
        lacking("this file system has no extended attributes")
    diary.chmod(0o600)
    for options, path in ((["-m", "user:nobody:rw"], diary), (["-d", "-m", "user:nobody:r"], folder)):
        subprocess.run([program("setfacl"), *options, path], check=True)

    def attributes(top):
        paths = (top / "notes/first.md", top / "notes", top / "config.json")
        return [(path.stat().st_mode, {name: os.getxattr(path, name) for name in os.listxattr(path)}) for path in paths]

    site.backup()
    os.setxattr(diary, "user.origin", b"changed, with the content and its time as they were")
    before = attributes(site.root)
    site.backup()
    # Nothing may inherit this.
    subprocess.run([program("setfacl"), "-d", "-m", "user:daemon:rwx", site.folder], check=True)
    assert attributes(site.extract()) == before
    site.restore()
    assert attributes(site.root) == before


def test_odd_files_leave_the_snapshot_readable(site):
    site.write({"dead-clock.txt": "scan", ".lastgood-unfinished": "a name like our own"})
    os.utime(site.root / "dead-clock.txt", ns=(0, 11 * 10**18))
    deep = "import os\nfor _ in range(16): os.mkdir('d' * 248); os.chdir('d' * 248)\nopen('end.json', 'w').write('{}')"
    subprocess.run([sys.executable, "-c", deep], cwd=site.root, check=True)
    assert site.backup().totals.files == 5
    assert site.drill().state == "proven"
    assert (site.extract() / ".lastgood-unfinished").read_text() == "a name like our own"
    site.restore()
    assert site.backup().state == "unproven"


def test_a_file_past_the_limit_is_refused_by_name_without_being_read(site):
    with open(site.root / "disk.img", "wb") as sparse:
        sparse.truncate(2 << 40)
    result = site.backup()
    assert "disk.img (2.2 TB" in said(result)
    assert (result.state, result.totals.files) == ("suspect", 2)


@pytest.mark.slow
def test_a_backup_leaves_room_on_the_agents_disk(bare_site, tmp_path):
    """The database does not fit twice, and neither would a vault there."""
    trees.add_rows(tmp_path / "large.db", "messages", 250_000)
    script = """
        mount -t tmpfs -o size=24m small "$2"; mkdir "$2/state"; cp "$3/large.db" "$2/state/state.db"
        export LASTGOOD_HOME="$2/home"
        "$1" init ada --root "$2/state" --vault "$3/vault" --kit "$3/kit.txt" >/dev/null; "$1" backup ada
        "$1" drill ada --scratch "$3/scratch"; "$1" extract ada 1 "$3/copy"
        "$1" init bob --root "$2/state" --vault "$2/vault" --kit "$3/bob.txt" >/dev/null; "$1" backup bob || true
        head -c 1000000 /dev/zero > "$2/state/more" && echo "the agent can still write"
    """
    (tmp_path / "disk").mkdir()
    output = with_own_mounts(script, LASTGOOD, tmp_path / "disk", tmp_path)
    for words in ("snapshot 1 is proven", "would leave too little", "the agent can still write"):
        assert words in output
    assert trees.sql(tmp_path / "copy/state.db", "SELECT count(*) FROM messages") == [(250_000,)]


def presentation():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("Index/Slide.iwa", "The harvest of this year")
    return buffer.getvalue()


def block(kind):
    return f"-----BEGIN {kind}-----\nbWFkZSB1cA==\n-----END {kind}-----\n"


DOCUMENTS = {
    "slides.key": presentation(),
    "notes.env": "What the council said about the river, in short.\n",
    "credentials/badges.md": "# Badges\n\nAsk at the desk.\n",
    "kettle.pid": "The controller holds the kettle at its set point.\n",
    "ca.pem": block("CERTIFICATE"),
    "public.key": block("PUBLIC KEY"),
}
SECRETS = {
    "server.key": block("PRIVATE KEY"),
    "both.pem": block("CERTIFICATE") + block("RSA PRIVATE KEY"),
    "raw.key": trees.noise(32),
    "word.key": "hunter2\n",
    "prod.env": "# These are the keys for the shop.\nSHOP=abc\n",
    "told.env": "The password for the shop is tulip.\n",
    "credentials/bot.json": '{"id": 1}',
    "credentials/token.md": "ghp_0123456789abcdefghijklmnopqrstuvwxyz\n",
    "token.json": '{"access": "x"}',
    ".env": "Even plain words here are never looked at.\n",
    "agent.pid": "4711\n",
}


def test_a_file_that_is_named_like_a_credential_is_decided_by_its_content(site):
    site.write({f"workspace/{name}": content for name, content in (DOCUMENTS | SECRETS).items()})
    left_out = site.backup().credentials_left_out
    saved = site.extract() / "workspace"
    assert {str(file.relative_to(saved)) for file in saved.rglob("*") if file.is_file()} == DOCUMENTS.keys()
    assert set(left_out) == {f"workspace/{name}" for name in SECRETS.keys() - {"agent.pid"}}
    site.restore()
    assert all((site.root / name).exists() for name in left_out)
