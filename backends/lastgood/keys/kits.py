"""Using the recovery kit: to recover from it, to try it, and to bring it up to date."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from lastgood import settings_file
from lastgood.access import Access
from lastgood.errors import LastgoodError, Refused, WrongKey
from lastgood.findings import Finding, Level
from lastgood.home import Home
from lastgood.keys import encryption, managing, secret_files, signing
from lastgood.keys.secret_files import Keyring, Kit
from lastgood.ledger.keylog import KIT_NAME, Key
from lastgood.ledger.ledger import Ledger
from lastgood.ledger.memory import Memory
from lastgood.ledger.receipts import KitUsed
from lastgood.progress import Progress
from lastgood.runtimes import profile
from lastgood.runtimes.profile import resolve
from lastgood.settings import AgentSettings
from lastgood.settings_file import absolute_paths
from lastgood.snapshots.tree import Kind
from lastgood.vaults import layout


class Recovered(msgspec.Struct, frozen=True, kw_only=True):
    agent: str
    settings_file: str
    host: str | None
    root: str
    snapshots: int
    last_good: int | None
    advice: str
    findings: tuple[Finding, ...]


def settings_digest(settings: AgentSettings) -> str:
    return layout.digest(msgspec.json.encode(settings))


def kit_receipt(kit: Kit, *, tried: bool) -> KitUsed:
    return KitUsed(tried=tried, settings=settings_digest(kit.settings), keys=kit.key_record)


def _access_by(kit: Kit, home: Home, settings: AgentSettings, keyring: Callable[[], Keyring]) -> Access:
    """The kit remembers how far the logs went when it was written, so a vault that is older than that shows."""
    access = Access(home, resolve(home.config, kit.agent, settings), keyring)
    access.recall = lambda: Memory(owner=settings.owner, marks=kit.marks)
    return access


def recover(home: Home, kit: Kit, passphrase: str | None, changes: dict[str, Any]) -> Recovered:
    """Nothing is written here until a vault has answered. One that cannot be written to still lets us restore."""
    name, keyring_file = kit.agent, home.keyring_file(kit.agent)
    settings = absolute_paths(msgspec.structs.replace(kit.settings, **changes))
    profile.put_back(home.config, settings.runtime, kit.profile)
    settings_file.check_agent(home.config, name, settings)
    if name in settings_file.names(home.settings_file):
        raise Refused(f"'{name}' is already set up in {home.settings_file}.", "Point LASTGOOD_HOME at an empty folder.")
    # A keyring without settings is from a recovery that was killed, or holds old keys. Either way they are kept.
    earlier = (
        secret_files.load(keyring_file, Keyring, lambda _: passphrase)[0] if os.path.lexists(keyring_file) else kit
    )
    identities = tuple(dict.fromkeys((encryption.new_identity(), *kit.identities, *earlier.identities)))
    keyring = Keyring(agent=name, signing_secret=signing.new_secret(), identities=identities)
    findings = []
    with _access_by(kit, home, settings, lambda: keyring) as access:
        access.ledger.keys.block_key(kit.identities)
        if kit.recipient not in access.ledger.keys.current.recipient_keys:
            message = "This kit's key has been replaced, so it does not open the snapshots taken since."
            findings.append(
                Finding(Level.WARNING, message, "Recover from the newest kit, in an empty home.", "kit-old")
            )
        secret_files.save(keyring_file, keyring, passphrase, replace=True)
        try:
            managing.add_operator(access, keyring, "recover", kit.signing_secret)
            access.record(kit_receipt(kit, tried=True))
        except LastgoodError as error:
            hint = f"You can restore, but not drill or change keys. {error.hint} Then recover again, in an empty home."
            findings.append(Finding(Level.WARNING, f"This machine's new keys are not on record. {error.message}", hint))
        settings_file.put_agent(home.settings_file, name, msgspec.to_builtins(settings))
        history = access.history()
    return Recovered(
        agent=name,
        settings_file=str(home.settings_file),
        host=settings.host,
        root=settings.root,
        snapshots=len(history.snapshots),
        last_good=history.last_good.seq if history.last_good else None,
        advice=history.advice(),
        findings=(*findings, *history.findings),
    )


def try_kit(access: Access, kit: Kit, progress: Progress) -> int:
    """Open the last good snapshot with the kit's addresses and keys alone. Returns its number."""
    _require_same_owner(access, kit)
    borrowed = Keyring(agent=kit.agent, signing_secret=kit.signing_secret, identities=kit.identities)
    with Access(access.home, resolve(access.home.config, kit.agent, kit.settings), lambda: borrowed) as by_kit:
        snapshot = by_kit.assessment.history().pick("last-good")
        reader = by_kit.open_snapshot(snapshot)
        sample = [placed for placed in reader.entries() if placed.entry.kind is Kind.FILE][:1]
        next(reader.pieces(sample, progress), None)
    access.record(kit_receipt(kit, tried=True))
    return snapshot.seq


def refresh(access: Access, kit: Kit, path: Path, passphrase: str | None, *, rotate: bool) -> None:
    _require_same_owner(access, kit)
    if rotate:
        kit = msgspec.structs.replace(kit, identities=(encryption.new_identity(), *kit.identities))
        # Nothing may be sealed to the new key before the kit holds it.
        secret_files.save(path, kit, passphrase, replace=True)
    if kit.recipient not in access.ledger.keys.current.recipient_keys:
        if not rotate and kit.recipient in access.ledger.keys.names:
            raise Refused(
                f"{path} is an old copy: its key has been replaced since.", "Give the newest kit, or add --rotate."
            )
        escrow = Key(kit.recipient, KIT_NAME)
        managing.amend(
            access,
            "rotate the kit's key",
            lambda now: {"recipients": (*(key for key in now.recipients if key.name != KIT_NAME), escrow)},
        )
    with suppress(LastgoodError):
        access.remember()
    kit = msgspec.structs.replace(
        kit,
        identities=tuple(dict.fromkeys((*kit.identities, *access.keyring().identities))),
        settings=settings_file.load_agent(access.home.settings_file, kit.agent),
        profile=profile.for_kit(access.home.config, access.agent.runtime),
        key_record=access.ledger.keys.current.seq,
        marks=access.ledger.remembered().marks,
    )
    secret_files.save(path, kit, passphrase, replace=True)
    access.record(kit_receipt(kit, tried=False))


def _require_same_owner(access: Access, kit: Kit) -> None:
    if kit.signer != access.agent.owner:
        raise WrongKey(
            f"That kit belongs to another agent called '{kit.agent}'.", "Give the one that its 'init' wrote."
        )


def kit_findings(ledger: Ledger, settings: AgentSettings | None) -> list[Finding]:
    uses = [signed.event for signed in ledger.standing.of(KitUsed)]
    records = [sound.record for sound in ledger.keys.log.sound.values()]
    now = records[-1]
    same_keys = {
        keys.seq
        for keys in records
        if (keys.operators, keys.hosts, keys.recipients) == (now.operators, now.hosts, now.recipients)
    }
    findings = []
    if not any(use.tried for use in uses):
        hint = "Fetch it from where you keep it, and run 'lastgood kit try KIT'."
        findings.append(
            Finding(Level.WARNING, "The recovery kit has never been tried on a snapshot.", hint, "kit-untried")
        )
    if not any(use.keys in same_keys and (not settings or use.settings == settings_digest(settings)) for use in uses):
        message = "Keys, vaults or settings have changed since the recovery kit was written."
        findings.append(Finding(Level.WARNING, message, "Run 'lastgood kit refresh KIT'.", "kit-stale"))
    return findings
