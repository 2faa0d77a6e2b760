"""age encryption, with keys as the text that stock `age` uses."""

from collections.abc import Sequence
from typing import cast

import pyrage

from lastgood.errors import BadSettings, WrongKey

PASSPHRASE_HEADER = "-----BEGIN AGE ENCRYPTED FILE-----"


def new_identity() -> str:
    return str(pyrage.x25519.Identity.generate())


def recipient_of(identity: str) -> str:
    try:
        return str(pyrage.x25519.Identity.from_str(identity).to_public())
    except pyrage.IdentityError:
        raise WrongKey("An AGE-SECRET-KEY line is damaged.", "Use another copy of that file.") from None


def check_recipient(key: str) -> None:
    """For one that a user gives. pyrage would accept a weak key, and panic when it seals."""
    from lastgood.crypto import age_reader

    if age_reader.is_weak(str(_recipient(key))):
        raise BadSettings("That age recipient would keep nothing secret.", "Make a key with age-keygen.")


def seal(data: bytes, recipients: Sequence[str]) -> bytes:
    return cast(bytes, pyrage.encrypt(data, [_recipient(key) for key in recipients]))


def _recipient(key: str) -> object:
    try:
        return pyrage.x25519.Recipient.from_str(key)
    except pyrage.RecipientError:
        raise BadSettings("That is not an age recipient.", "Give a public key that starts with age1.") from None


def unseal(data: bytes, identities: Sequence[str]) -> bytes | None:
    """None if no identity fits, or the data is not a whole age file."""
    try:
        return cast(bytes, pyrage.decrypt(data, [pyrage.x25519.Identity.from_str(key) for key in identities]))
    except (pyrage.DecryptError, OSError):
        return None


def lock(text: str, passphrase: str) -> str:
    return cast(bytes, pyrage.passphrase.encrypt(text.encode(), passphrase, armored=True)).decode()


def unlock(armored: str, passphrase: str) -> str | None:
    try:
        return cast(bytes, pyrage.passphrase.decrypt(armored.encode(), passphrase)).decode()
    except (pyrage.DecryptError, OSError):
        return None
