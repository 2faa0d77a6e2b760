"""Vaults that lag, rot, fork and go back in time."""

import shutil
from contextlib import contextmanager

import pytest

from lastgood.base import durable
from support import trees


@pytest.fixture
def pair(bare_site):
    bare_site.second = bare_site.folder / "second"
    return bare_site.init(bare_site.vault, bare_site.second)


@contextmanager
def down(vault):
    vault.rename(vault.with_name("unmounted"))
    yield
    vault.with_name("unmounted").rename(vault)


def contents(vault):
    return {path: content for path, (_, _, content) in trees.picture(vault).items()}


def test_a_vault_that_is_down_is_reported_and_catches_up(pair):
    site = pair
    site.backup()
    with down(site.second):
        site.write({"missed": trees.noise(200_000)})
        assert f"The vault {site.second} was left out" in site.run("backup", "ada", status=1).stderr
        site.run("hold", "ada", "2", "--note", "signed meanwhile", status=1)
    assert "2 records behind" in site.run("verify", "ada", status=1).stdout
    assert "caught up" in site.run("backup", "ada").stderr
    site.run("repair", "ada")
    assert contents(site.second) == contents(site.vault)


def test_vaults_that_are_down_in_turn_do_not_fork_the_chain(pair):
    site = pair
    for number, vault in enumerate((site.second, site.vault, site.second)):
        with down(vault):
            site.write({f"file-{number}": trees.noise(50_000, number)})
            site.run("backup", "ada", status=1)
    site.run("backup", "ada")
    site.run("verify", "ada", "--deep")
    with down(site.vault):
        assert trees.picture(site.extract()) == trees.picture(site.root)
        assert (site.extract(1) / "file-0").exists()


def test_each_piece_comes_from_a_sound_copy_and_repair_mends_both(pair):
    site = pair
    site.write({"data": trees.noise(100_000)})
    site.backup()
    sound = contents(site.vault)
    trees.flip_bit(site.packs()[0])
    site.packs(site.second / "ada")[1].unlink()
    assert trees.picture(site.extract()) == trees.picture(site.root)
    result = site.run("repair", "ada", "--json").json
    assert (result["healed"], result["new_snapshot"]) == ([1], None)
    assert contents(site.second) == sound
    assert len(list(site.stored.glob("aside/*"))) == 1
    site.run("verify", "ada", "--deep")


def test_repair_heals_old_snapshots_from_the_source_where_the_data_still_exists(site):
    site.write({"kept": trees.noise(250_000, 1), "kept too": trees.noise(50_000, 3)})
    first = trees.picture(site.root)
    site.backup()
    site.write({"deleted later": trees.noise(200_000, 2)})
    site.backup()
    (site.root / "deleted later").unlink()
    site.backup()
    for pack in site.packs()[:2]:
        trees.flip_bit(pack)
    result = site.run("repair", "ada", status=2).stdout
    assert "healed snapshot 1, 3. Still damaged: 2." in result
    assert site.states() == ["unproven", "damaged", "unproven", "unproven"]
    assert trees.picture(site.extract(1)) == first
    site.run("vault", "accept", "ada", "--note", "that file is gone for good")
    site.run("--audit", "verify", "ada", "--deep")


def test_repair_heals_a_lost_list_of_files(site):
    site.write({"data": trees.noise(100_000)})
    site.backup()
    site.packs()[-1].unlink()
    assert site.run("repair", "ada", "--json").json["healed"] == [1]
    assert trees.picture(site.extract(1)) == trees.picture(site.root)


def test_a_rollback_is_reported_until_it_is_accepted_on_the_record(three_snapshots):
    site = three_snapshots
    shutil.copytree(site.vault, site.folder / "older copy")
    site.write({"newer": "x"})
    site.backup()
    site.backup()
    shutil.rmtree(site.vault)
    (site.folder / "older copy").rename(site.vault)
    assert "rolled back" in site.run("verify", "ada", status=2).stdout
    assert "rolled back" in site.run("backup", "ada", status=1).stderr
    site.run("verify", "ada", status=2)
    site.run("vault", "accept", "ada", "--note", "the disk was replaced")
    site.run("backup", "ada")
    durable.remove_tree(site.machine.home.state / "seen")
    assert "the disk was replaced" in site.run("verify", "ada").stdout
    assert [snapshot.seq for snapshot in site.history().snapshots if snapshot.is_good] == [1, 2, 3, 6, 7]
    assert trees.picture(site.extract()) == trees.picture(site.root)


def test_an_emptied_vault_is_refilled(pair):
    site = pair
    site.backup()
    durable.remove_tree(site.second)
    site.run("vault", "add", "ada", site.second)
    assert contents(site.second) == contents(site.vault)


def test_a_fork_is_reported_both_branches_restore_and_the_operator_picks_one(pair):
    site = pair
    site.backup()
    for branch, vault in (("left", site.second), ("right", site.vault)):
        durable.remove_tree(site.machine.home.state / "seen")
        with down(vault):
            site.write({"branch": branch})
            site.backup()
    assert "The chain forks" in site.run("verify", "ada", status=2).stdout
    assert "has 2 snapshots numbered 2" in site.run("extract", "ada", "2", "out", status=2).stderr
    rivals = {
        (site.extract(snapshot.selector) / "branch").read_text(): snapshot for snapshot in site.history().snapshots[1:]
    }
    assert "--branch" in site.run("vault", "accept", "ada", "--note", "x", status=2).stderr
    site.run("vault", "accept", "ada", "--branch", rivals["left"].selector, "--note", "right was a clone")
    assert site.history().last_good.digest == rivals["left"].digest
    site.run("backup", "ada")
    assert site.history().last_good.previous == rivals["left"].digest
    site.run("verify", "ada")
    assert (site.extract(rivals["right"].selector) / "branch").read_text() == "right"


def test_the_only_vault_can_be_started_again_after_it_is_lost(three_snapshots):
    site = three_snapshots
    durable.remove_tree(site.vault)
    assert "rolled back" in site.run("vault", "add", "ada", site.vault, status=1).stderr
    site.run("vault", "accept", "ada", "--note", "the disk died")
    site.run("backup", "ada")
    assert trees.picture(site.extract()) == trees.picture(site.root)
