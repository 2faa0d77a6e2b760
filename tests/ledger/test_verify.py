"""Tampering with a vault, seen with public keys alone."""

import shutil
from datetime import timedelta

import msgspec
import pytest

from lastgood.base import text
from lastgood.crypto import signing
from lastgood.errors import Damaged
from support import forging, trees


def swap(first, second):
    one, other = first.read_bytes(), second.read_bytes()
    first.write_bytes(other)
    second.write_bytes(one)


def edit(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


HARMS = {
    "removed": (lambda site: site.record(2).unlink(), "record 2 is missing"),
    "first removed": (lambda site: site.record(1).unlink(), "record 1 is missing"),
    "newest removed": (lambda site: site.record(3).unlink(), "rolled back or cut short"),
    "edited": (lambda site: edit(site.record(2), b'"files":4', b'"files":9'), "was changed after it was signed"),
    "emptied": (lambda site: site.record(2).write_bytes(b""), "cannot be read"),
    "reordered": (lambda site: swap(site.record(1), site.record(2)), "is out of order"),
    "forged": (
        lambda site: site.record(4).write_bytes(forging.resigned(site, 3, signing.new_secret(), seq=4)),
        "signed by a key that the key log does not allow",
    ),
    "rewritten by the host": (
        lambda site: site.record(2).write_bytes(forging.resigned(site, 2, forging.host_secret(site), suspect=("x",))),
        "does not follow from the record before it",
    ),
    "pack removed": (lambda site: site.packs()[0].unlink(), "is missing"),
    "pack cut short": (lambda site: site.packs()[0].write_bytes(b"age"), "is corrupt"),
    "pack list edited": (lambda site: trees.flip_bit(next(site.stored.glob("lists/*"))), "is corrupt"),
}


@pytest.mark.parametrize("harm", HARMS)
def test_verify_names_the_harm_with_no_key_and_under_audit(three_snapshots, harm):
    site, (do_harm, words) = three_snapshots, HARMS[harm]
    do_harm(site)
    site.machine.home.keyring_file("ada").unlink()
    assert words in site.run("--audit", "verify", "ada", status=2).stdout


def test_a_sound_vault_passes_and_a_stray_file_is_only_a_note(three_snapshots):
    site = three_snapshots
    trees.write(site.stored, {"packs/.lastgood-tmp-1234": "left by a kill", ".DS_Store": ""})
    result = site.run("verify", "ada", "--deep", "--json").json
    assert (result["records"], result["last_good"]) == (3, 3)
    assert [finding["code"] for finding in result["findings"]] == ["stray"]


def test_only_deep_finds_a_flipped_bit_and_last_good_then_moves_back(three_snapshots):
    site = three_snapshots
    only_in_third = site.packs()[2]
    trees.flip_bit(only_in_third)
    site.run("verify", "ada")
    assert f"{only_in_third.name} is corrupt" in site.run("verify", "ada", "--deep", status=2).stdout
    assert site.states() == ["unproven", "unproven", "damaged"]


def test_extract_never_returns_wrong_bytes_but_gives_what_is_whole(three_snapshots):
    site = three_snapshots
    trees.flip_bit(site.packs()[2])
    assert "lacks the content of day-2.bin" in site.run("extract", "ada", "3", "out", status=2).stderr
    assert not (site.machine.folder / "out").exists()
    assert (site.extract(3, "day-0.bin") / "day-0.bin").read_bytes() == trees.noise(300_000, 0)


def test_snapshots_on_both_sides_of_a_break_still_restore(three_snapshots):
    site = three_snapshots
    site.record(2).unlink()
    assert site.states() == ["unproven", "damaged", "unproven"]
    assert trees.picture(site.extract(3)) == trees.picture(site.root)
    assert (site.extract(1) / "day-0.bin").exists()


def test_order_is_by_number_whatever_the_clock_says(site):
    site.backup(dated=text.now() + timedelta(days=365))
    site.backup()
    history = site.history()
    assert history.last_good.seq == 2
    assert [finding.code for finding in history.findings] == ["clock:1"]


def test_a_vault_swapped_for_anothers_is_refused(site, tmp_path):
    from support.machine import Machine
    from support.site import Site

    other = Site(tmp_path / "other", Machine(tmp_path / "other" / "machine"))
    other.write({"planted": "x"})
    other.init().backup()
    shutil.rmtree(site.stored)
    shutil.copytree(other.stored, site.stored)
    assert "key log does not allow" in site.run("verify", "ada", status=2).text
    assert site.history().last_good is None


def test_a_newer_format_is_refused_in_plain_words_and_hides_no_older_snapshot(site):
    site.backup()
    site.record(2).write_bytes(forging.resigned(site, 1, forging.host_secret(site), seq=2, format=99))
    assert "Upgrade lastgood" in site.run("verify", "ada", status=2).stdout
    assert "Upgrade lastgood" in site.run("backup", "ada", status=2).stderr
    assert trees.picture(site.extract("last-good")) == trees.picture(site.root)


@pytest.mark.parametrize("name", [b"..", b"../escaped", b"/tmp/escaped", b"", b"notes"])
def test_a_signed_snapshot_cannot_lead_out_of_the_destination(site, monkeypatch, name):
    def rename(entry):
        return msgspec.structs.replace(entry, name=name) if entry.name == b"config.json" else entry

    forging.back_up_with_listing(site, monkeypatch, rename)
    with pytest.raises(Damaged, match="malformed"):
        site.extract()
    assert not (site.folder / "escaped").exists()


def test_the_catalogue_is_rebuilt_from_the_vault(three_snapshots):
    site = three_snapshots
    expected = site.history().snapshots
    (site.machine.home.state / "catalogue.db").write_bytes(b"not a database" * 100)
    assert site.operator.catalogued_history("ada") is None
    assert site.run("catalogue", "rebuild", "--json").json == [{"agent": "ada", "snapshots": 3}]
    assert site.operator.catalogued_history("ada").snapshots == expected


def test_the_audit_log_shows_who_did_what_and_that_it_was_edited(three_snapshots):
    site = three_snapshots
    events = site.run("--audit", "log", "--json").json
    assert [event["action"] for event in events if event["source"] == "local"] == ["init", *["backup"] * 3]
    trees.sql(site.machine.home.state / "audit.db", "DELETE FROM events WHERE id = 2")
    assert "edited just before event 3" in site.run("log", status=2).stderr
