"""A snapshot's record in the chain. It is clear text, so it holds no file name."""

import secrets
from typing import Annotated

import msgspec

from lastgood import stored
from lastgood.ledger.records import Count, Digest, Header
from lastgood.proof.measures import Measures
from lastgood.snapshots.blocks import Content


class Totals(msgspec.Struct, frozen=True, kw_only=True):
    files: Count = 0
    databases: Count = 0
    rows: Count = 0
    bytes: Count = 0
    #: What this run added to the vault.
    sent_bytes: Count = 0
    unreadable: Count = 0


class Manifest(Header, frozen=True, kw_only=True):
    KIND = "snapshot"
    kind: str = KIND

    #: The digest of the key record that named the recipients.
    keys: Digest
    totals: Totals
    #: Why the source looked wrong. Empty for a sound snapshot.
    suspect: tuple[str, ...] = ()
    measures: Measures = Measures()
    #: A scheduler started it.
    scheduled: bool = False
    packs: Digest
    root: Content
    #: Which pack holds which block. It only saves reading, so a snapshot can do without it.
    directory: Content


class PackList(stored.Versioned, frozen=True, kw_only=True):
    """The size of each pack that a snapshot needs, by name."""

    tree: dict[Digest, Annotated[int, msgspec.Meta(ge=0)]]
    data: dict[Digest, Annotated[int, msgspec.Meta(ge=0)]]
    #: It makes each list a new object, which expiry therefore leaves alone until its record has arrived.
    nonce: str = msgspec.field(default_factory=lambda: secrets.token_hex(8))

    @property
    def all(self) -> dict[str, int]:
        return self.tree | self.data
