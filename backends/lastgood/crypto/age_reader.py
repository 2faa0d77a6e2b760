"""Reading age files for X25519 recipients (https://c2sp.org/age) with OpenSSL, in half the time that pyrage takes.

It opens packs alone. Their bytes match a signed hash before they come here, and each block is checked against its
keyed id afterwards, so a mistake in this file could not pass off wrong data.
"""

import base64
import hmac
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

#: Room for 2,000 recipients. Each costs a key exchange, so a forged pack must not name millions.
MAX_HEADER_BYTES = 256 << 10
_CHUNK_BYTES = 64 << 10
_TAG_BYTES = _NONCE_BYTES = 16

# Python 3.11.2 matches too much with possessive quantifiers.
_STANZA = re.compile(rb"->((?: [!-~]+)+)\n((?:[A-Za-z0-9+/]{64}\n)*[A-Za-z0-9+/]{0,63})\n")
_HEADER = re.compile(rb"(?P<signed>age-encryption\.org/v1\n(?:%s)+---) (?P<mac>[A-Za-z0-9+/]{43})\n" % _STANZA.pattern)
_BECH32_AS_BASE32 = str.maketrans("QPZRY9X8GF2TVDW0S3JN54KHCE6MUA7L", "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567")
_CHECKSUM_LETTERS = 6


class Malformed(ValueError):
    """It is not a whole age file."""


def decrypt(data: bytes, identities: Sequence[str]) -> bytearray | None:
    """None if no identity fits."""
    if header := _HEADER.match(data, endpos=MAX_HEADER_BYTES):
        with suppress(ValueError, InvalidTag):
            if (file_key := _file_key(list(_wrapped_keys(header["signed"])), identities)) is None:
                return None
            mac = hmac.digest(_derive(file_key, b"", b"header"), header["signed"], "sha256")
            if hmac.compare_digest(mac, _from_base64(header["mac"])):
                return _open_payload(memoryview(data)[header.end() :], file_key)
    raise Malformed


def _wrapped_keys(header: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each ephemeral share, with the file key as sealed under it."""
    for line, encoded_body in _STANZA.findall(header):
        (kind, *arguments), body = line.split(), _from_base64(encoded_body.replace(b"\n", b""))
        if kind == b"X25519":
            [share] = map(_from_base64, arguments)
            if len(share) != 32 or len(body) != 32:
                raise ValueError("malformed stanza")
            yield share, body


def _file_key(wrapped_keys: list[tuple[bytes, bytes]], identities: Sequence[str]) -> bytes | None:
    keys = [X25519PrivateKey.from_private_bytes(_key_bytes(identity)) for identity in identities]
    for key, (share, wrapped) in product(keys, wrapped_keys):
        # A share that would give a secret of zeros raises ValueError.
        secret = key.exchange(X25519PublicKey.from_public_bytes(share))
        wrap_key = _derive(secret, share + key.public_key().public_bytes_raw(), b"age-encryption.org/v1/X25519")
        with suppress(InvalidTag):
            return ChaCha20Poly1305(wrap_key).decrypt(bytes(12), wrapped, None)
    return None


def _open_payload(payload: memoryview, file_key: bytes) -> bytearray:
    cipher = ChaCha20Poly1305(_derive(file_key, bytes(payload[:_NONCE_BYTES]), b"payload"))
    step = _CHUNK_BYTES + _TAG_BYTES
    chunks = [payload[start : start + step] for start in range(_NONCE_BYTES, len(payload), step)]
    # Only a file that holds nothing may end in an empty chunk.
    if not chunks or len(chunks[-1]) < _TAG_BYTES + (len(chunks) > 1):
        raise ValueError("cut short")
    plain = bytearray(len(payload) - _NONCE_BYTES - len(chunks) * _TAG_BYTES)
    for number, chunk in enumerate(chunks):
        nonce = number.to_bytes(11) + bytes([number == len(chunks) - 1])
        cipher.decrypt_into(nonce, chunk, None, memoryview(plain)[number * _CHUNK_BYTES :][:_CHUNK_BYTES])
    return plain


def is_weak(recipient: str) -> bool:
    """Whether it is one of the few points, zero among them, that give every sender the same secret."""
    try:
        X25519PrivateKey.generate().exchange(X25519PublicKey.from_public_bytes(_key_bytes(recipient)))
    except ValueError:
        return True
    return False


def _key_bytes(key: str) -> bytes:
    """pyrage has checked its checksum."""
    letters = key.upper().rpartition("1")[2][:-_CHECKSUM_LETTERS]
    return base64.b32decode(letters.translate(_BECH32_AS_BASE32) + "====")


def _derive(key: bytes, salt: bytes, info: bytes) -> bytes:
    return HKDF(SHA256(), 32, salt, info).derive(key)


def _from_base64(text: bytes) -> bytes:
    """age allows one spelling only, which has no padding."""
    data = base64.b64decode(text + b"==")
    if base64.b64encode(data).rstrip(b"=") != text:
        raise ValueError("not canonical")
    return data
