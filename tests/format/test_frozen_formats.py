"""What an earlier release stored opens whole. `frozen/freeze.py` wrote the archives, and they never change."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from lastgood.format import records
from support import trees
from support.site import Site

ARCHIVES = sorted((Path(__file__).parents[1] / "frozen").glob("format-*.tar.xz"))


def contents(picture):
    """An archive does not keep every digit of a time."""
    return {path: (mode, content) for path, (mode, _, content) in picture.items()}


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.name)
def frozen(request, tmp_path, machine):
    subprocess.run(["tar", "-xpf", request.param, "--no-same-owner", "-C", tmp_path], check=True)
    site = Site(tmp_path, machine)
    site.expected = json.loads((tmp_path / "expected.json").read_text())
    site.configure(root=str(site.root), vaults=[str(site.vault)], confirm_wait=0)
    return site


def test_the_current_format_is_frozen():
    assert [archive.name for archive in ARCHIVES] == [f"format-{n + 1}.tar.xz" for n in range(records.FORMAT)]


def test_the_kit_and_the_vault_bring_back_every_snapshot_and_the_chain_goes_on(frozen):
    shutil.rmtree(frozen.machine.home.state)
    frozen.run("recover", frozen.kit, "--vault", frozen.vault, "--root", frozen.root)
    assert frozen.states() == frozen.expected["states"]
    assert frozen.history().snapshots[0].held
    for seq, picture in frozen.expected["pictures"].items():
        assert trees.picture(frozen.extract(seq)) == {path: tuple(facts) for path, facts in picture.items()}
    assert frozen.drill(2).verdict == "passed"
    frozen.operator.enrol("ada")
    assert frozen.backup().seq == 4
    frozen.run("verify", "ada", "--deep")


def test_the_journal_the_quarantine_and_held_work_open_and_the_restore_goes_on(frozen):
    operator = frozen.operator
    assert operator.latest_restore("ada").next_step == "reconcile"
    assert [snapshot.state for snapshot in operator.catalogued_history("ada").snapshots] == frozen.expected["states"]
    assert "all is well" in frozen.run("log", "ada").stdout
    [replaced] = [entry for entry in frozen.quarantine() if entry.cause == "replaced"]
    assert contents(trees.picture(Path(replaced.path))) == contents(frozen.expected["quarantined"])
    frozen.run("quarantine", "inspect", "ada", replaced.id)
    [item] = operator.held_work("ada")
    assert (item.verdict, item.fate) == ("already done", "held")
    assert [(fact.key, fact.value) for fact in operator.facts("ada")] == [("notes", "lie in notes/")]
    assert "is finished" in frozen.restore("--take-over", "it has moved", status=None).stdout
    assert trees.sql(frozen.root / "state.db", "SELECT count(*) FROM messages") == [(30,)]
    assert frozen.history().snapshots[-1].seq == 4


@pytest.mark.parametrize(
    ("variant", "words"),
    [
        ("flipped-bit", "is corrupt"),
        ("missing-pack", "is missing"),
        ("missing-record", "record 2 is missing"),
        ("edited-record", "changed after it was signed"),
    ],
)
def test_damage_is_still_found(frozen, variant, words):
    frozen.configure(vaults=[str(frozen.folder / "damaged" / variant)])
    assert words in frozen.run("--audit", "verify", "ada", "--deep", status=2).text
