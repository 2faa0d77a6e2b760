"""`init`: keys, kit, enrolment and the first record of the key log."""

import os
import re
import secrets
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from lastgood.admin.keys.kits import kit_receipt, ssh_destinations
from lastgood.admin.setup.recognition import require_folder
from lastgood.base import text
from lastgood.base.home import Home
from lastgood.config.settings import Agent, AgentSettings
from lastgood.crypto import encryption, signing
from lastgood.errors import BadSettings, LastgoodError, Refused, WrongKey
from lastgood.format import records
from lastgood.hosts import enrolled_agents, ssh_routes
from lastgood.hosts.connection import Connection
from lastgood.ledger import seen_heads
from lastgood.ledger.history import History
from lastgood.ledger.key_log import KIT_NAME, Key, Keys
from lastgood.live import live_survey
from lastgood.runtimes.profile import for_kit, resolve
from lastgood.session import secret_files, settings_file
from lastgood.session.access import Access, ReadOnlyAccess
from lastgood.session.audit_log import actor
from lastgood.session.secret_files import Keyring, Kit
from lastgood.session.settings_file import absolute_paths
from lastgood.vaults import layout
from lastgood.vaults.address import is_path
from lastgood.vaults.vault_set import store


class SetUp(msgspec.Struct, frozen=True, kw_only=True):
    agent: str
    root: str
    host: str | None
    vaults: tuple[str, ...]
    kit: str
    settings_file: str
    left_out: tuple[str, ...]


def set_up(home: Home, name: str, wanted: AgentSettings, kit_file: Path, passphrase: str | None) -> SetUp:
    """Until the key log is in the vault, a failure leaves nothing behind. After that, the kit can finish the job."""
    kit_file = kit_file.expanduser().absolute()
    owner_secret = signing.new_secret()
    settings = msgspec.structs.replace(absolute_paths(wanted), owner=signing.public_key(owner_secret))
    settings_file.check_agent(home.config, name, settings)
    _require_new(home, name, kit_file)
    agent = resolve(home.config, name, settings)
    kit = Kit(
        agent=name,
        signing_secret=owner_secret,
        identities=(encryption.new_identity(),),
        settings=settings,
        profile=for_kit(home.config, settings.runtime),
        notify=settings_file.load_notify(home.settings_file),
        routes=ssh_routes.collect(ssh_destinations(settings)),
    )
    keyring = Keyring(agent=name, signing_secret=signing.new_secret(), identities=(encryption.new_identity(),))
    with Access(home, agent, lambda: keyring) as access, access.host.connect() as host, ExitStack() as undo:
        _check_first_places(agent, host, kit_file)
        access.copies.each(lambda vault: vault.prepare())
        access.copies.refresh()
        _require_empty_vaults(access)
        for path, content in ((kit_file, kit), (home.keyring_file(name), keyring)):
            secret_files.save(path, content, passphrase, replace=False)
            undo.callback(path.unlink)
        block_key = secrets.token_bytes(32)
        sealed = encryption.seal(block_key, [keyring.recipient, kit.recipient])
        _prove_kit(kit_file, passphrase, sealed, block_key)
        identity = host.run(enrolled_agents.enrol, agent, block_key)
        undo.callback(_quietly, lambda: host.run(enrolled_agents.withdraw, name, agent.owner))
        first = Keys(
            agent=name,
            seq=1,
            previous=None,
            time=text.now(),
            signer=kit.signer,
            note="init",
            operators=(Key(keyring.signer, actor()),),
            hosts=(Key(identity.signer, identity.hostname),),
            recipients=(Key(keyring.recipient, actor()), Key(kit.recipient, KIT_NAME)),
            block_key=sealed,
        )
        store(access.copies, layout.record(layout.KEYS, 1), records.sign(first, owner_secret))
        undo.pop_all()
        settings_file.put_agent(home.settings_file, name, msgspec.to_builtins(settings))
        access.record(kit_receipt(kit, tried=False))
        access.history()
        left_out = host.ask(live_survey.survey, agent, ()).carried
    return SetUp(
        agent=name,
        root=agent.root,
        host=agent.host,
        vaults=agent.vaults,
        kit=str(kit_file),
        settings_file=str(home.settings_file),
        left_out=left_out,
    )


def follow(home: Home, name: str, owner: str, vaults: Sequence[str]) -> History:
    settings = absolute_paths(AgentSettings(root="/", vaults=tuple(vaults), owner=owner.strip(), vault_only=True))
    if not re.fullmatch(r"ed25519:[A-Za-z0-9+/]{43}=", settings.owner):
        raise BadSettings("That is not a whole public key.", "Ask the operator for the line 'owner' of the settings.")
    settings_file.check_agent(home.config, name, settings)
    _require_new(home, name)
    with ReadOnlyAccess(home, resolve(home.config, name, settings)) as access:
        history = access.history()
        # From here on, a vault that is cut short shows.
        seen_heads.keep(home, access.agent, access.ledger.memory, access.ledger.remembered())
    settings_file.put_agent(home.settings_file, name, msgspec.to_builtins(settings))
    return history


def _require_new(home: Home, name: str, *files: Path) -> None:
    settings_file.require_editable(home.settings_file)
    if name in settings_file.names(home.settings_file):
        raise Refused(f"'{name}' is already set up in {home.settings_file}.", "Choose another name.")
    for path in (*files, home.keyring_file(name)):
        if os.path.lexists(path):
            raise Refused(
                f"{path} already exists, and may hold the only key to some backups.",
                "Choose another name, or move that file away.",
            )


def check_places(agent: Agent, host: Connection) -> enrolled_agents.HostFacts:
    found = host.ask(enrolled_agents.surroundings, agent.name, agent.root, list(filter(is_path, agent.vaults)))
    for address, path in found.vault_paths.items():
        if Path(path).is_relative_to(found.root) or Path(found.root).is_relative_to(Path(path, agent.name)):
            raise Refused(
                f"The vault {address} and the root lie in one another, so one accident would take both.",
                "Choose a vault outside the root.",
            )
    if len(set(found.vault_paths.values())) < len(found.vault_paths):
        raise Refused("Two of the vaults are the same folder.", "Name each vault once.")
    return found


def _check_first_places(agent: Agent, host: Connection, kit_file: Path) -> None:
    found = check_places(agent, host)
    require_folder(agent, found.root_is_folder)
    if found.enrolled_for and agent.host:
        raise Refused(
            f"{agent.place} already backs up an agent named '{agent.name}'.",
            "Choose another name, or take that one over with 'lastgood recover KIT'.",
        )
    for place in (found.root, *found.vault_paths.values()) if agent.host is None else ():
        if kit_file.resolve().is_relative_to(place):
            raise Refused(f"The kit would lie in {place}, beside what it unlocks.", "Choose another place for it.")


def _require_empty_vaults(access: Access) -> None:
    for error in access.copies.failed.values():
        raise error
    for address, held in access.copies.held.items():
        if any(map(layout.is_known, held)):
            raise Refused(
                f"The vault {address} already holds backups of '{access.agent.name}'.",
                "Take them over with 'lastgood recover KIT', or choose another name or vault.",
            )


def _prove_kit(kit_file: Path, passphrase: str | None, sealed: bytes, expected: bytes) -> None:
    kit, _ = secret_files.load(kit_file, Kit, lambda _: passphrase)
    if encryption.unseal(sealed, kit.identities) != expected:
        raise WrongKey(f"The kit {kit_file} does not decrypt after it was written.", "Check that disk.")


def _quietly(action: Callable[[], None]) -> None:
    with suppress(LastgoodError):
        action()
