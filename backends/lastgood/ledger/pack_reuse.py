"""Which stored packs a backup may reuse, so that it needs no lock against expiry.

A backup reuses only the packs of the newest snapshots, which expiry always keeps, and those that arrived since, which
expiry spares for longer than a backup trusts them. However long either is paused, what one removes the other will not
use.
"""

from datetime import timedelta

from lastgood.ledger import retention
from lastgood.ledger.assessment import read_pack_lists
from lastgood.ledger.ledger import Ledger
from lastgood.vaults import layout
from lastgood.vaults.address import pack_lifetime
from lastgood.vaults.interface import Stored

TRUSTED_FOR = timedelta(days=14)
SPARED_FOR = timedelta(days=16)


def is_unclaimed_upload(ledger: Ledger, address: str, stored: Stored, now: float, within: timedelta) -> bool:
    """Whether an object arrived lately, after the newest snapshot. A backup that is not finished may need it."""
    arrivals = (sound.link.vaults.get(address) for sound in reversed(ledger.chain.sound.values()))
    # A record from when the vault's clock ran ahead must not make every later upload look old.
    newest = next((arrived for arrived in arrivals if arrived is not None and arrived <= now), 0.0)
    return stored.arrived >= newest and now - stored.arrived < within.total_seconds()


def doomed_packs(ledger: Ledger, just_stored: str = "") -> set[str]:
    """The packs that some vault holds now, and might not hold for as long as a new snapshot needs them."""
    policy = ledger.keys.current.retention
    doomed: set[str] = set()
    for address, listing in list(ledger.copies.held.items()):
        packs = [stored for name, stored in listing.items() if name.startswith(layout.pack(""))]
        # The vault's own clock. A backup asks again once it has stored its pack list, which tells the true time.
        latest = max((stored.arrived for name, stored in listing.items() if layout.is_known(name)), default=0.0)
        now = listing[just_stored].arrived if just_stored in listing else latest
        if lifetime := pack_lifetime(address):
            usable = lifetime - (policy.horizon if policy else lifetime / 2)
            # A day at least, or a backup could not even reuse the packs that it has just sent.
            limit = max(usable, timedelta(days=1)).total_seconds()
            doomed.update(stored.name for stored in packs if now - stored.arrived > limit)
        if policy:
            here = [snapshot for snapshot in retention.aged(ledger, address) if snapshot.arrived != float("inf")]
            lists = read_pack_lists(ledger, (snapshot.digest for snapshot in retention.foundations(here)))
            kept = {layout.pack(name) for needs in lists.values() for name in needs.all}
            doomed.update(
                stored.name
                for stored in packs
                if stored.name not in kept and not is_unclaimed_upload(ledger, address, stored, now, TRUSTED_FOR)
            )
    return doomed
