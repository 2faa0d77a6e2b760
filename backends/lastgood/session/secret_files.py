"""The two files that hold decryption keys: the operator's keyring and the owner's recovery kit.

Each is an ordinary age identity file, so `age --decrypt --identity FILE` takes it as it is. What lastgood
needs besides stands in comment lines as JSON.
"""

import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, ClassVar, TypeVar

import msgspec

from lastgood.base import durable, versioned_json
from lastgood.config.settings import AgentSettings, Notify
from lastgood.crypto import encryption, signing
from lastgood.errors import WrongKey, explained
from lastgood.hosts.ssh_routes import Route
from lastgood.ledger.seen_heads import SeenHead

#: Gives the passphrase of a file, or None if there is no way to ask.
Passphrase = Callable[[Path], str | None]

_DATA = "#|"
_IDENTITY = "AGE-SECRET-KEY-"


class PassphraseNeeded(WrongKey):
    def __init__(self, message: str, hint: str, path: Path) -> None:
        super().__init__(message, hint)
        self.path = path


class Secrets(versioned_json.Versioned, frozen=True, kw_only=True, tag_field="kind"):
    agent: str
    signing_secret: Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]
    #: Newest first. Old ones stay, because old snapshots are sealed to them.
    identities: tuple[str, ...] = ()

    title: ClassVar[str]
    if_lost: ClassVar[str]

    @property
    def signer(self) -> str:
        return signing.public_key(self.signing_secret)

    @property
    def recipient(self) -> str:
        return encryption.recipient_of(self.identities[0])

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.agent}>"

    def __rich_repr__(self) -> list[str]:  # type: ignore[override]
        return [self.agent]


class Keyring(Secrets, frozen=True, kw_only=True, tag="keyring"):
    title = "An operator's keys for lastgood. Never copy this file to the agent's host or to the vault."
    if_lost = "Run this on the operator's machine, or set this one up with 'lastgood recover KIT'."


class Kit(Secrets, frozen=True, kw_only=True, tag="kit"):
    settings: AgentSettings
    #: The runtime's profile as TOML, unless it comes with lastgood.
    profile: str = ""
    notify: Notify = Notify()
    #: Of the vaults, the agent's host and their jump hosts, by SSH destination.
    routes: dict[str, Route] = {}
    #: How far the key log went when the kit was written, and each log in each vault.
    key_record: int = 1
    marks: dict[str, dict[str, SeenHead]] = {}

    title = (
        "A lastgood recovery kit. With the vault, it brings the agent back after every machine is lost: run "
        "'lastgood recover THIS-FILE'. Whoever holds it can read every backup, so keep it safe, and away from "
        "the machines that it protects."
    )
    if_lost = "Give the file that 'lastgood init --kit' wrote."


SecretsType = TypeVar("SecretsType", bound=Secrets)


def save(path: Path, secrets: Secrets, passphrase: str | None, *, replace: bool) -> None:
    fields = msgspec.to_builtins(secrets)
    del fields["identities"]
    lines = [
        *textwrap.wrap(secrets.title, 100, initial_indent="# ", subsequent_indent="# "),
        *(f"{_DATA} {line}" for line in msgspec.json.format(msgspec.json.encode(fields)).decode().split("\n")),
        *secrets.identities,
    ]
    text = "\n".join(lines) + "\n"
    with explained(f"write {path}"):
        durable.make_folders(path.parent)
        durable.write(path, (encryption.lock(text, passphrase) if passphrase else text).encode(), replace=replace)


def load(path: Path, kind: type[SecretsType], passphrase: Passphrase) -> tuple[SecretsType, str | None]:
    """The secrets, and the passphrase that they were locked with."""
    text, used = _read(path, kind), None
    if text.startswith(encryption.PASSPHRASE_HEADER):
        used = passphrase(path)
        if used is None:
            raise PassphraseNeeded(f"{path} is locked with a passphrase.", "Give it with --passphrase-file.", path)
        unlocked = encryption.unlock(text, used)
        if unlocked is None:
            raise PassphraseNeeded(f"The passphrase does not open {path}.", "Check it, and try again.", path)
        text = unlocked
    lines = text.split("\n")
    data = "\n".join(line.removeprefix(_DATA) for line in lines if line.startswith(_DATA))
    identities = tuple(line for line in lines if line.startswith(_IDENTITY))
    if not data or not identities:
        raise WrongKey(f"{path} is not a whole lastgood {kind.__name__.lower()}.", kind.if_lost)
    for identity in identities:
        encryption.recipient_of(identity)
    secrets = versioned_json.decode(data.encode(), kind, str(path), kind.if_lost)
    return msgspec.structs.replace(secrets, identities=identities), used


def _read(path: Path, kind: type[Secrets]) -> str:
    """Less the blank lines and margins that a copy through a password manager or an e-mail picks up."""
    with explained(f"read {path}"):
        try:
            text = path.read_text(encoding="utf-8-sig")
        except FileNotFoundError:
            raise WrongKey(f"There is no {kind.__name__.lower()} at {path}.", kind.if_lost) from None
        except UnicodeDecodeError:
            raise WrongKey(f"{path} is not UTF-8 text.", kind.if_lost) from None
    return "".join(f"{line.strip()}\n" for line in text.split("\n") if line.strip())
