"""The state of each snapshot, from the ledger and from what the vaults hold."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import timedelta

from lastgood import stored, text
from lastgood.errors import Damaged
from lastgood.findings import Finding, Level
from lastgood.ledger.ledger import Ledger
from lastgood.ledger.log import Health, Link
from lastgood.ledger.manifest import Manifest, PackList
from lastgood.ledger.snapshot import History, Snapshot, State
from lastgood.vaults import layout

_CLOCK_TOLERANCE = timedelta(hours=1)
_LONGEST_GAP_LISTED = 1000


class Assessment:
    def __init__(self, ledger: Ledger, rejected: Mapping[str, str]) -> None:
        """`rejected` gives, by digest, why a restore on this machine refused a snapshot."""
        self.ledger = ledger
        self._copies = ledger.copies
        self._rejected = rejected
        #: By the digest of the snapshot's record. A list that is missing or unreadable is left out.
        self.needs: dict[str, PackList] = {}
        lists = self._copies.fetch_many(layout.pack_list(sound.record.packs) for sound in ledger.chain.sound.values())
        for digest, sound in ledger.chain.sound.items():
            try:
                data = lists[layout.pack_list(sound.record.packs)]
                self.needs[digest] = stored.decode(data, PackList, f"The pack list of snapshot {sound.link.seq}", "")
            except (KeyError, Damaged):
                continue

    def history(self) -> History:
        absent = self._absent_objects()
        snapshots = [self._snapshot(link, absent) for link in self._listed_links()]
        snapshots += [
            Snapshot(seq=seq, state=State.DAMAGED, reasons=("its record is missing",), link=Health.MISSING)
            for gap in self.ledger.chain.gaps()
            for seq in gap[:_LONGEST_GAP_LISTED]
        ]
        findings = [
            *self.ledger.findings(),
            *self._object_findings(absent),
            *self._copies.findings(),
            *self._clock_findings(),
            *self._stray_findings(),
        ]
        return History(
            agent=self.ledger.agent.name,
            read_at=text.now(),
            snapshots=tuple(sorted(snapshots, key=lambda snapshot: snapshot.seq)),
            findings=tuple(findings),
        )

    def open(self, snapshot: Snapshot) -> tuple[Manifest, PackList]:
        digest = snapshot.digest or ""
        if digest not in self.needs:
            raise Damaged(
                f"Snapshot {snapshot.seq} cannot be opened: {'; '.join(snapshot.reasons)}.",
                "Choose another, such as 'last-good'.",
            )
        return self.ledger.chain.sound[digest].record, self.needs[digest]

    def _listed_links(self) -> list[Link[Manifest]]:
        """A bad copy of a record that another vault holds intact is a finding, not a snapshot."""
        intact = {sound.link.seq for sound in self.ledger.chain.sound.values()}
        return [link for link in self.ledger.chain.links if link.record or link.seq not in intact]

    def _absent_objects(self) -> dict[str, dict[str, set[str]]]:
        """By snapshot and then by vault: the objects that it needs, and of which that vault has no sound copy."""
        absent: dict[str, dict[str, set[str]]] = defaultdict(dict)
        prefix = layout.pack("")
        for address, held in self._copies.held.items():
            sound_names = held.keys() - {name for where, name in self._copies.corrupt if where == address}
            packs = {(name.removeprefix(prefix), held[name].size) for name in sound_names if name.startswith(prefix)}
            for digest, sound in self.ledger.chain.sound.items():
                needs = self.needs.get(digest)
                names = {layout.pack(name) for name, _ in needs.all.items() - packs} if needs else set()
                if needs is None or layout.pack_list(sound.record.packs) not in sound_names:
                    names.add(layout.pack_list(sound.record.packs))
                absent[digest][address] = names
        return absent

    def _snapshot(self, link: Link[Manifest], absent: dict[str, dict[str, set[str]]]) -> Snapshot:
        manifest = link.record
        if manifest is None:
            return Snapshot(
                seq=link.seq,
                state=State.DAMAGED,
                reasons=(f"its record {link.problem}",),
                link=link.health,
                vaults=tuple(link.vaults),
            )
        damage = []
        if lost := set.intersection(*absent[link.digest].values()):
            damage.append(f"{text.count(len(lost), 'piece')} missing or corrupt")
        if link.digest in self._rejected:
            damage.append(self._rejected[link.digest])
        suspicions = [text.printable(reason) for reason in manifest.suspect]
        return Snapshot(
            seq=link.seq,
            state=State.DAMAGED if damage else State.SUSPECT if suspicions else State.UNPROVEN,
            reasons=(*damage, *suspicions),
            time=manifest.time,
            totals=manifest.totals,
            link=link.health,
            digest=link.digest,
            previous=manifest.previous,
            signer=self.ledger.keys.names.get(manifest.signer),
            vaults=tuple(link.vaults),
        )

    def _object_findings(self, absent: dict[str, dict[str, set[str]]]) -> Iterator[Finding]:
        affected: dict[tuple[str, str], list[str]] = defaultdict(list)
        for digest, by_vault in absent.items():
            link = self.ledger.chain.sound[digest].link
            for address in link.vaults:
                for name in by_vault.get(address, ()):
                    affected[address, name].append(str(link.seq))
        for (address, name), numbers in sorted(affected.items()):
            fault = "corrupt" if name in self._copies.held[address] else "missing"
            yield Finding(
                Level.DAMAGE,
                f"{name} is {fault} in {address}. It is needed by snapshot {text.some(numbers, 10)}.",
                "Take a new backup: it sends again what the source still has.",
                f"{fault}:{name}",
            )

    def _clock_findings(self) -> Iterator[Finding]:
        """A date later than now, or than that of a later snapshot, was taken from a wrong clock."""
        ceiling = text.now()
        for sound in reversed(self.ledger.chain.sound.values()):
            if sound.record.time > ceiling + _CLOCK_TOLERANCE:
                yield Finding(
                    Level.NOTE,
                    f"Snapshot {sound.link.seq} is dated {text.stamp(sound.record.time)}, ahead of what follows it.",
                    "Check the host's clock. Order is by number, so nothing else is affected.",
                    f"clock:{sound.link.seq}",
                )
            ceiling = min(ceiling, sound.record.time)

    def _stray_findings(self) -> Iterator[Finding]:
        for address, held in self._copies.held.items():
            if strays := sorted(name for name in held if not layout.is_known(name)):
                yield Finding(
                    Level.NOTE,
                    f"{address} holds {text.count(len(strays), 'stray file')}: {text.some(strays)}.",
                    "lastgood ignores them. A killed run can leave one.",
                    "stray",
                )
