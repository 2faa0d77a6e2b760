"""Each mistake gives one clear message and exit status 2, and loses nothing."""

import resource
import subprocess

import pytest

from lastgood.crypto import encryption
from support import trees
from support.machine import LASTGOOD, without_root_powers
from support.programs import free_port, lacking, program


def refusal(site, *arguments, **options):
    result = site.run(*arguments, status=2, **options)
    assert result.stdout == ""
    assert result.stderr.count("error: ") == 1
    return result.stderr


def init(site, **changes):
    options = {"root": site.root, "vault": site.vault, "kit": site.kit} | changes
    return ["init", "ada", *(word for name, value in options.items() for word in (f"--{name}", value))]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('exlude = ["x"]', "no setting 'agents.ada.exlude'.\n  Did you mean 'exclude'?"),
        ('commands = {stpo = "x"}', "no setting 'agents.ada.commands.stpo'.\n  Did you mean 'stop'?"),
        ('exclude = "x"', "agents.ada.exclude: Expected 'array', got 'str'"),
        ("exclude = [“x”]", "not valid TOML"),
        ('runtime = "generik"', "Did you mean 'generic'?"),
        ('exclude = ["!x"]', "use the setting 'include'"),
        ('commands = {hold_schedules = "x"}', "Add commands.release_schedules"),
        ('required = ["../x"]', "does not lie in the root"),
    ],
)
def test_a_mistyped_setting_is_named_with_its_file(site, line, words):
    file = site.machine.home.settings_file
    file.write_text(f"{file.read_text()}{line}\n")
    message = refusal(site, "backup", "ada")
    assert words in message
    assert str(file) in message


def test_settings_saved_on_windows_mean_the_same(site):
    file = site.machine.home.settings_file
    before = site.operator.agent("ada")
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert site.operator.agent("ada") == before
    file.write_text(file.read_text(encoding="utf-8-sig"), encoding="utf-16")
    assert "is not UTF-8" in refusal(site, "snapshots", "ada")


def test_a_mistyped_agent_gets_the_nearest_name(site):
    assert "Did you mean 'ada'?" in refusal(site, "backup", "adda")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (lambda site: {"root": site.folder / "nowhere"}, "is not a folder"),
        (lambda site: {"vault": site.root / "vault"}, "lie in one another"),
        (lambda site: {"kit": site.root / "kit"}, "beside what it unlocks"),
        (lambda site: {"kit": site.root / "config.json"}, "already exists"),
        (lambda site: {"vault": site.root.with_name("file") / "vault"}, "Not a directory"),
        (lambda site: {"vault": "ftp://host/path"}, "knows no vault of the kind"),
        (lambda site: {"host": f"127.0.0.1:{free_port()}"}, "Cannot reach"),
    ],
)
def test_a_failed_init_leaves_nothing_in_the_way_of_the_next(bare_site, changes, words):
    site = bare_site
    site.root.with_name("file").touch()
    assert words in refusal(site, *init(site, **changes(site)))
    site.init().backup()
    assert site.states() == ["unproven"]


def test_init_never_takes_over_an_agent_or_a_vault(site):
    assert "already set up" in refusal(site, *init(site, kit=site.folder / "other kit"))
    site.machine.home.settings_file.unlink()
    site.machine.home.keyring_file("ada").unlink()
    assert "already holds backups" in refusal(site, *init(site, kit=site.folder / "other kit"))


def test_an_unwritable_vault(site):
    site.stored.chmod(0o555)
    assert "Permission denied" in refusal(site, "backup", "ada", preexec_fn=without_root_powers)


def test_an_unmounted_vault_is_not_taken_for_an_empty_one(site):
    site.vault.rename(site.folder / "elsewhere")
    assert "mount that first" in refusal(site, "backup", "ada")
    assert not site.vault.exists()


@pytest.mark.slow
def test_a_full_vault_fails_cleanly_and_keeps_its_history(bare_site):
    site = bare_site
    if subprocess.run([program("unshare"), "-rm", "true"]).returncode:
        lacking("this machine does not let users mount a small file system")
    site.vault.mkdir()
    script = """
        mount -t tmpfs -o size=1m small "$2"
        "$0" init ada --root "$1" --vault "$2" --kit "$3" >/dev/null && "$0" backup ada
        head -c 3000000 /dev/urandom > "$1/big"
        "$0" backup ada; echo "status $?"
        "$0" verify ada --deep
    """
    command = ["unshare", "-rm", "sh", "-c", script, LASTGOOD, site.root, site.vault, site.kit]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stderr.count("error: ") == 1
    assert "No space left on device" in result.stderr
    assert "status 2\nada: sound. Checked 1 snapshot" in result.stdout


def test_a_destination_that_fills_up_is_left_empty(site):
    site.write({"big": trees.noise(3_000_000)})
    site.backup()
    message = refusal(
        site, "extract", "ada", "1", "out", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20,) * 2)
    )
    assert "File too large" in message
    assert not (site.machine.folder / "out").exists()


def test_a_wrong_or_missing_key(site):
    site.backup()
    keyring = site.machine.home.keyring_file("ada")
    *rest, _ = keyring.read_text().splitlines()
    keyring.write_text("\n".join([*rest, encryption.new_identity()]))
    assert "does not open the backups of 'ada'" in refusal(site, "extract", "ada", "1", "out")
    keyring.unlink()
    assert "There is no keyring" in refusal(site, "restore", "ada", "--confirm", "ada")
    assert site.states() == ["unproven"]


@pytest.mark.slow
def test_a_passphrase_locks_kit_and_key_but_not_the_nightly_backup(bare_site):
    site = bare_site
    trees.write(site.folder, {"right": "\ufeffcorrect horse \r\n", "wrong": "battery"})
    site.run(*init(site), "--passphrase-file", site.folder / "right")
    assert encryption.unlock(site.kit.read_text(), "correct horse")
    site.run("backup", "ada")
    assert "--passphrase-file" in refusal(site, "extract", "ada", "1", "out")
    assert "does not open" in refusal(site, "extract", "ada", "1", "out", "--passphrase-file", site.folder / "wrong")
    site.run("--passphrase-file", site.folder / "right", "extract", "ada", "1", "out")


def test_the_console_without_a_terminal_says_so(site):
    assert "needs a terminal" in refusal(site)


def test_a_name_cannot_act_on_the_terminal(site):
    site.write({"\x1b[2J\u202e.env": "secret"})
    site.backup()
    plan = site.run("restore", "ada", status=2).text
    assert "\\x1b[2J\\u202e.env" in plan
    assert not {"\x1b", "\u202e"} & set(plan)


def test_a_mistake_in_one_agents_table_costs_no_other_its_backup(site):
    site.machine.configure("bob", root="/bob", vaults=["/vault"], owner="x", exclud=["a"])
    assert "exclude" in refusal(site, "backup", "bob")
    site.run("backup", "ada")
    site.run("drill", "ada")
