"""Bringing each vault level with the others. Only ciphertext and signed records move, so it needs no key."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from lastgood.errors import LastgoodError, OutOfTime
from lastgood.ledger.assessment import Assessment
from lastgood.ledger.ledger import Ledger
from lastgood.ledger.signed_log import Link, Log
from lastgood.vaults import layout
from lastgood.vaults.interface import Vault
from lastgood.vaults.vault_set import VaultSet, store_in

#: Told of each object before it is copied, with its size. It may raise OutOfTime.
Advance = Callable[[int], None]


def level_operators_records(copies: VaultSet[Vault], ledger: Ledger) -> None:
    """Give each vault the key records and receipts that it lacks. A host may not write those."""

    def level(vault: Vault) -> None:
        for log in ledger.logs:
            if log is not ledger.chain:
                for sound in log.sound.values():
                    _copy_record(copies, vault, log, sound.link)

    copies.each(level)


def level_snapshots(copies: VaultSet[Vault], assessment: Assessment, advance: Advance) -> dict[str, int]:
    """Give each vault the snapshots that it lacks. Returns how many objects each was given.

    The newest snapshot goes first: it matters most, and expiry spares what arrives after it.
    """
    ledger, absent = assessment.ledger, assessment.absent_objects()
    given: dict[str, int] = {}
    for vault in copies.working:
        before = len(copies.held[vault.address])
        try:
            for digest, sound in reversed(ledger.chain.sound.items()):
                if digest not in assessment.may_be_gone[vault.address]:
                    # In reverse order of name, packs go ahead of their list.
                    for name in sorted(absent[digest][vault.address], reverse=True):
                        _copy_object(copies, vault, name, advance)
                _copy_record(copies, vault, ledger.chain, sound.link)
        except OutOfTime:
            raise
        except LastgoodError as error:
            copies.drop(vault.address, error)
        if vault in copies.working and (count := len(copies.held[vault.address]) - before):
            given[vault.address] = count
    return given


def _copy_object(copies: VaultSet[Vault], vault: Vault, name: str, advance: Advance) -> None:
    sources = copies.holders(name)
    if sources and (vault.address, name) in copies.corrupt:
        # A host may lack the right to. `repair` then does it.
        with suppress(LastgoodError):
            vault.set_aside(name)
            copies.corrupt.discard((vault.address, name))
            del copies.held[vault.address][name]
    if not sources or name in copies.held[vault.address]:
        return
    advance(copies.held[sources[0]][name].size)
    try:
        data = copies.fetch(name)
    except LastgoodError:
        # The source's trouble is no reason to give this vault up. What it still lacks is reported later.
        return
    store_in(copies, vault, name, data)


def _copy_record(copies: VaultSet[Vault], vault: Vault, log: Log[Any], link: Link[Any]) -> None:
    if vault.address not in link.vaults:
        listing, name = copies.held[vault.address], layout.record(log.folder, link.seq)
        name = layout.record(log.folder, link.seq, link.digest) if name in listing else name
        store_in(copies, vault, name, link.data)
        link.vaults[vault.address] = listing[name].arrived
