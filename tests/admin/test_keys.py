"""Keys, the kit, and the loss of every machine."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lastgood.base import durable
from lastgood.crypto import encryption
from lastgood.session import secret_files
from support import forging, trees
from support.machine import Machine
from support.programs import program

BRIEFING = ("RESTORE-BRIEFING.md", "RESTORE-BRIEFING.json")


def key_id(site, role):
    return [key["id"] for key in site.run("keys", "list", "ada", "--json").json if key["role"] == role][-1]


def second_operator(site):
    other = Machine(site.folder / "second operator")
    other.home.config.mkdir()
    shutil.copy(site.machine.home.settings_file, other.home.settings_file)
    keys = other.run("keys", "create", "ada", "--json").json
    site.run("keys", "add", "ada", keys["signer"], keys["recipient"], "--name", "second")
    return other


def test_the_kit_brings_the_agent_back_after_host_and_operator_are_wiped(bare_site, host, vault_server, s3):
    site, operator = bare_site, bare_site.machine
    vault_server.admit(operator, "operator")
    vault_server.admit(host.machine, "append")
    s3.give_profile(host.machine, "admin")
    site.write({"data": trees.noise(9_000_000), b"odd\xff": "name"})
    site.init(vault_server.address, s3.address(s3.bucket()), host="box")
    host.machine.run("backup", "ada")
    site.write({"later": "the second night"})
    host.machine.run("backup", "ada")
    good = trees.picture(site.root)

    for lost in (operator.home.state, host.machine.home.state, site.root):
        durable.remove_tree(lost)
    trees.flip_bit(site.packs(vault_server.folder / "ada")[0])

    recovered = site.run("recover", site.kit).stdout
    assert "Last good is the newest snapshot, 2" in recovered
    assert "On box: S3 keys for the bucket" in recovered
    assert "was enrolled anew" in site.restore().stdout
    assert {path: facts for path, facts in trees.picture(site.root).items() if path not in BRIEFING} == good
    host.machine.run("backup", "ada")
    assert site.run("repair", "ada", "--json").json["healed"] == [1, 2]
    site.run("verify", "ada", "--deep")
    assert [snapshot.link for snapshot in site.history().snapshots] == ["ok"] * 4


def test_a_kit_that_went_through_e_mail_finds_a_vault_that_has_moved(site):
    site.backup()
    site.kit.write_bytes(b"\xef\xbb\xbf\r\n" + site.kit.read_bytes().replace(b"\n", b" \r\n  "))
    site.vault.rename(site.folder / "moved")
    fresh = Machine(site.folder / "fresh")
    assert "is not there" in fresh.run("recover", site.kit, status=2).stderr
    fresh.run("recover", site.kit, "--vault", "../moved")
    fresh.run("extract", "ada", "1", "out")
    assert trees.picture(fresh.folder / "out") == trees.picture(site.root)
    assert "already set up" in fresh.run("recover", site.kit, status=2).stderr


def test_a_refreshed_kit_knows_a_new_vault_and_notices_a_rollback(three_snapshots):
    site = three_snapshots
    site.run("vault", "add", "ada", site.folder / "second")
    site.run("kit", "refresh", site.kit)
    assert "opens snapshot 3" in site.run("kit", "try", site.kit).stdout
    durable.remove_tree(site.vault)
    (site.folder / "second/ada/chain/000000000003.json").unlink()
    assert "rolled back or cut short" in Machine(site.folder / "fresh").run("recover", site.kit, status=1).stderr


def test_a_reset_host_is_enrolled_again_and_its_old_key_signs_nothing_new(site):
    site.backup()
    old_secret = forging.host_secret(site)
    durable.remove_tree(site.machine.home.hosted_folder)
    assert "lastgood enrol ada" in site.run("backup", "ada", status=2).stderr
    site.run("enrol", "ada")
    site.backup()
    site.run("verify", "ada")
    site.record(3).write_bytes(forging.resigned(site, 2, old_secret, seq=3))
    assert "key log does not allow" in site.run("verify", "ada", status=2).stdout
    assert site.states() == ["unproven", "unproven", "damaged"]


def test_what_a_compromised_host_signed_can_be_distrusted(three_snapshots):
    site = three_snapshots
    site.run("keys", "revoke", "ada", key_id(site, "host"), "--after", "1")
    assert site.history().last_good.seq == 1
    site.run("vault", "accept", "ada", "--note", "the host was broken into")
    site.run("enrol", "ada")
    site.run("backup", "ada")
    site.run("verify", "ada")
    assert site.history().last_good.seq == 4


def test_a_new_recipient_alone_opens_every_later_snapshot(site):
    site.write({"unchanged": trees.noise(200_000)})
    site.backup()
    other = second_operator(site)
    assert site.backup().totals.sent_bytes > 200_000
    other.run("extract", "ada", "2", "out")
    assert trees.picture(other.folder / "out") == trees.picture(site.root)
    assert "sealed before this key was added" in other.run("extract", "ada", "1", "old", status=2).stderr


def test_a_revoked_operator_signs_nothing_new_and_reads_nothing_new(site):
    other = second_operator(site)
    site.backup()
    other.run("hold", "ada", "1", "--note", "in good standing")
    site.run("keys", "revoke", "ada", "second")
    site.write({"new": "secret"})
    site.backup()
    assert "is revoked" in other.run("hold", "ada", "2", "--note", "too late", status=2).stderr
    other.run("extract", "ada", "2", "out", status=2)
    assert [snapshot.held for snapshot in site.history().snapshots] == [True, False]
    site.run("verify", "ada")


def test_hiding_a_revocation_from_a_machine_that_saw_it_does_not_work(site):
    site.run("keys", "revoke", "ada", key_id(site, "host"))
    (site.stored / "keys/000000000002.json").unlink()
    assert "is revoked" in site.run("backup", "ada", status=2).stderr


def test_rotation_keeps_old_snapshots_open_and_shuts_the_old_keys_out(site):
    site.backup()
    keyring = site.machine.home.keyring_file("ada")
    old = [
        secret_files.load(keyring, secret_files.Keyring, None)[0],
        secret_files.load(site.kit, secret_files.Kit, None)[0],
    ]
    site.run("keys", "rotate", "ada")
    site.run("kit", "refresh", site.kit, "--rotate")
    before = set(site.packs())
    site.backup()
    for pack in set(site.packs()) - before:
        assert encryption.unseal(pack.read_bytes(), [secrets.identities[0] for secrets in old]) is None
    fresh = Machine(site.folder / "fresh")
    fresh.run("recover", site.kit)
    for machine in (site.machine, fresh):
        for seq in ("1", "2"):
            machine.run("extract", "ada", seq, seq)
    site.run("verify", "ada")


def test_keys_that_must_stay_and_text_that_is_no_key_are_refused(site):
    assert "--rotate" in site.run("keys", "revoke", "ada", "recovery kit", status=2).stderr
    assert "lock this machine out" in site.run("keys", "revoke", "ada", key_id(site, "operator"), status=2).stderr
    secret = encryption.new_identity()
    assert secret not in site.run("keys", "add", "ada", secret, "--name", "x", status=2).text
    assert "not an age recipient" in site.run("keys", "add", "ada", "age1typo", "--name", "x", status=2).stderr
    zero = "age1" + "q" * 52 + "5cu47z"
    assert "nothing secret" in site.run("keys", "add", "ada", zero, "--name", "x", status=2).stderr


@pytest.mark.slow
def test_the_documented_recipe_opens_a_snapshot_with_stock_tools(site):
    for name in ("age", "zstd", "openssl"):
        program(name)
    site.write({"big": trees.noise(5_000_000), "holes": bytes(200_000) + b"x", "empty": ""})
    trees.make_database(site.root / "state.db")
    site.backup()
    page = (Path(__file__).parents[2] / "docs/without-lastgood.md").read_text()
    (site.folder / "open.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    out = site.folder / "out"
    subprocess.run([sys.executable, "-IS", site.folder / "open.py", site.kit, site.record(1), out], check=True)
    assert trees.picture(out, times=False) == trees.picture(site.extract(), times=False)
    check = ["sh", "-ec", re.search(r"```sh\n(record=.*?)```", page, re.DOTALL)[1].split("\n", 1)[1]]
    options = {"cwd": site.folder, "env": {"record": str(site.record(1)), "PATH": "/usr/bin:/bin"}}
    assert subprocess.run(check, **options).returncode == 0
    site.record(1).write_bytes(site.record(1).read_bytes().replace(b'"seq":1', b'"seq":2'))
    assert subprocess.run(check, **options).returncode != 0


def test_an_outdated_kit_says_so_and_a_lost_machines_two_keys_go_together(site):
    shutil.copy(site.kit, site.folder / "old kit")
    lost = key_id(site, "operator")
    site.run("kit", "refresh", site.kit, "--rotate")
    fresh = Machine(site.folder / "fresh")
    assert "has been replaced" in fresh.run("recover", site.folder / "old kit", status=1).stderr
    fresh.run("keys", "revoke", "ada", lost)
    site.backup()
    site.run("extract", "ada", "1", "out", status=2)


def test_a_revoked_recipient_opens_no_pack_that_a_later_snapshot_needs(site):
    identity = encryption.new_identity()
    site.run("keys", "add", "ada", encryption.recipient_of(identity), "--name", "bob")
    site.backup()
    before = set(site.packs())
    assert all(encryption.unseal(pack.read_bytes(), [identity]) for pack in before)
    site.run("keys", "revoke", "ada", "bob")
    site.backup()
    for pack in before:
        pack.unlink()
    assert (site.extract(2) / "notes/first.md").exists()
    assert not any(encryption.unseal(pack.read_bytes(), [identity]) for pack in site.packs())


def test_revoking_a_host_while_a_vault_is_away_spoils_no_snapshot(bare_site):
    second, away = bare_site.folder / "second", bare_site.folder / "away"
    site = bare_site.init(bare_site.vault, second)
    [host] = (key["id"] for key in site.run("keys", "list", "ada", "--json").json if key["role"] == "host")
    site.backup()
    second.rename(away)
    site.backup()
    away.rename(second)
    site.vault.rename(away)
    assert "every vault answers" in site.run("keys", "revoke", "ada", host, status=2).stderr
    site.run("keys", "revoke", "ada", host, "--after", "2", status=2)
    away.rename(site.vault)
    site.run("keys", "revoke", "ada", host)
    assert site.last_good() == 2
