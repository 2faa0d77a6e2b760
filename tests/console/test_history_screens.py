"""History, chain and drills in the console."""

from lastgood.base import durable
from support.console import drive


def test_the_chain_shows_each_link_and_where_it_breaks(three_snapshots):
    three_snapshots.record(2).unlink()

    async def script(hands):
        await hands.press("3")
        assert [line.lstrip(">").split()[:2] for line in hands.lines if " of 1 " in line] == [
            ["3", "unlinked"],
            ["2", "missing"],
            ["1", "ok"],
        ]
        await hands.press("v")
        assert "DAMAGED, 1 fault" in hands.screen

    drive(three_snapshots.operator, script)


def test_drills_findings_and_suspect_snapshots_show_and_can_be_acted_on(site):
    site.write({f"drafts/{number}": "x" for number in range(20)})
    site.backup()
    durable.remove_tree(site.root / "drafts")
    site.backup()

    async def script(hands):
        assert "Snapshot 2 is suspect: many files are gone" in hands.screen
        await hands.press("d")
        assert "drill passed, snapshot 1 is proven" in hands.screen
        await hands.press("escape")
        await hands.open("Drills")
        assert "The last proven snapshot is 1" in hands.screen
        await hands.open("Check")
        assert "warning Snapshot 2 is suspect" in hands.screen
        await hands.press("2", "k", "a")
        await hands.type("tidied up")
        assert "Last good is the newest snapshot, 2" in hands.screen

    drive(site.operator, script)
