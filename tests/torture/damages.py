"""Random damage to a vault. Each is detected or harmless, and wrong bytes never come back as good."""

import shutil

import msgspec

from lastgood.base import durable
from lastgood.base.findings import Level
from lastgood.config.settings import AgentSettings
from lastgood.crypto import signing
from lastgood.errors import LastgoodError
from lastgood.ledger.key_log import Retention
from support import forging, trees
from torture.rig import rig


class Vandal:
    def __init__(self, subject, earlier, foreign):
        self._site, self._random = subject.site, subject.random
        self._earlier, self._foreign = earlier, foreign

    def _any(self, top=None, like=None):
        top = top or self._site.stored
        # By kind first, or packs would crowd out the rest.
        kind = like.relative_to(self._site.stored).parts[0] if like else self._random.choice(sorted(top.iterdir())).name
        files = [path for path in (top / kind).rglob("*") if path.is_file()]
        return self._random.choice(sorted(files, key=lambda path: (path.stat().st_mtime_ns, path.stat().st_size)))

    def flip(self):
        data = bytearray((file := self._any()).read_bytes())
        data[self._random.randrange(len(data))] ^= 1 << self._random.randrange(8)
        file.write_bytes(data)

    def truncate(self):
        data = (file := self._any()).read_bytes()
        file.write_bytes(data[: self._random.randrange(len(data))])

    def swap(self):
        one = self._any()
        other = self._any(like=one if self._random.random() < 0.7 else None)
        data = one.read_bytes()
        one.write_bytes(other.read_bytes())
        other.write_bytes(data)

    def delete(self):
        self._any().unlink()

    def replay_one(self):
        shutil.copy(
            self._site.record(self._random.randint(1, 4)),
            self._site.record(self._random.randint(1, 6)).with_suffix(".new"),
        )
        for file in self._site.stored.glob("chain/*.new"):
            file.replace(file.with_suffix(".json"))

    def replay_all(self):
        durable.remove_tree(self._site.stored)
        shutil.copytree(self._earlier, self._site.stored)

    def plant_anothers(self):
        own = self._any()
        theirs = self._any(self._foreign, like=own)
        shutil.copy(theirs, own if self._random.random() < 0.5 else own.with_name(theirs.name))

    def forge(self):
        """An old state as the newest snapshot, in the host's name, by someone who lacks its key."""
        newest = self._site.history().snapshots[-1]
        changes = {"seq": 5, "previous": newest.digest, "signer": forging.manifest_of(self._site, 4).signer}
        self._site.record(5).write_bytes(forging.resigned(self._site, 1, signing.new_secret(), **changes))

    KINDS = (flip, flip, truncate, swap, delete, replay_one, replay_all, plant_anothers, forge)


def damages(seed, count=100, kinds=Vandal.KINDS):
    with rig(seed, vaults=1) as subject:
        site, folder = subject.site, subject.folder
        # A pack that the policy no longer promises may be gone, and that is no damage.
        site.operator.set_retention("ada", Retention(daily=30))
        shutil.copytree(site.stored, folder / "earlier")
        for operation in ("backup", "drill", "backup"):
            subject.prepare(operation)
            subject.finish(operation)
        trees.write(folder / "other", {"file": "another agent's"})
        other = AgentSettings(
            root=str(folder / "other"), vaults=(str(folder / "theirs"),), owner="", interpreter="true"
        )
        site.operator.init("bob", other, folder / "bob.kit")
        site.operator.backup("bob")
        vandal, sound = Vandal(subject, folder / "earlier", folder / "theirs/bob"), _states(site.history())
        places = (site.stored, site.machine.home.state)
        for number, place in enumerate(places):
            shutil.copytree(place, folder / f"sound-{number}")
        for number in range(count):
            kind = kinds[number % len(kinds)]
            kind(vandal)
            try:
                _check(subject, sound)
            except AssertionError as error:
                error.add_note(f"damage {number}: {kind.__name__}")
                raise
            for at, place in enumerate(places):
                durable.remove_tree(place)
                shutil.copytree(folder / f"sound-{at}", place)
    return count


def _states(history):
    return [msgspec.structs.replace(snapshot, vaults=()) for snapshot in history.snapshots]


def _check(subject, sound):
    site, restored = subject.site, set()
    # Before `verify` has had a chance to mark anything.
    for seq in range(1, 7):
        try:
            state = subject.extracted(seq)
        except LastgoodError:
            continue
        assert state == subject.expected.get(seq), f"wrong bytes came back as snapshot {seq}"
        restored.add(seq)
    (site.machine.home.state / "catalogue.db").unlink(missing_ok=True)
    try:
        if any(finding.level is Level.DAMAGE for finding in site.operator.verify("ada", deep=True).findings):
            return
    except LastgoodError:
        return
    assert (restored, _states(site.history())) == (set(subject.expected), sound), "the damage went unseen, and did harm"
