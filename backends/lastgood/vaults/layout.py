"""The names of things in a vault. docs/format.md describes each."""

import hashlib
import re

CHAIN = "chain"
KEYS = "keys"
LISTS = "lists"
PACKS = "packs"

DIGEST = "[0-9a-f]{64}"
_RECORD = r"(\d{12})(?:-[0-9a-f]{16})?\.json"
_KNOWN = re.compile(rf"(?:{CHAIN}|{KEYS})/{_RECORD}|(?:{LISTS}|{PACKS})/{DIGEST}")


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def pack(name: str) -> str:
    return f"{PACKS}/{name}"


def pack_list(name: str) -> str:
    return f"{LISTS}/{name}"


def record(folder: str, seq: int, rival_digest: str = "") -> str:
    """A record whose number is taken by another in some vault is stored there with its digest in its name."""
    return f"{folder}/{seq:012}{'-' + rival_digest[:16] if rival_digest else ''}.json"


def record_seq(folder: str, name: str) -> int | None:
    match = name.startswith(f"{folder}/") and re.fullmatch(_RECORD, name[len(folder) + 1 :])
    return int(match[1]) if match else None


def is_known(name: str) -> bool:
    return _KNOWN.fullmatch(name) is not None
