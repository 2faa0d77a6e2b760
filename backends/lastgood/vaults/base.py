"""What every kind of vault can do for one agent. Objects are created once, and never changed."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence

import msgspec

from lastgood.errors import NotFound, Refused

#: Well above a pack, the largest thing that lastgood stores.
MAX_OBJECT_BYTES = 32 << 20


class Stored(msgspec.Struct, frozen=True, array_like=True):
    #: The path from the agent's folder, such as "packs/3f9a...".
    name: str
    size: int
    #: When the object arrived, in seconds since 1970 by the vault's own clock.
    arrived: float


class VaultReader(ABC):
    address: str

    @abstractmethod
    def listing(self) -> list[Stored]:
        """Everything that the vault holds for the agent."""

    @abstractmethod
    def read(self, name: str) -> bytes:
        """Raises NotFound."""

    def read_many(self, names: Sequence[str]) -> dict[str, bytes]:
        """Small objects in bulk, less those that are missing. Kinds with a round trip do better than this."""
        found = {}
        for name in names:
            try:
                found[name] = self.read(name)
            except NotFound:
                continue
        return found

    def close(self) -> None:  # noqa: B027
        """Only kinds that hold a connection have anything to close."""


class Vault(VaultReader):
    def prepare(self) -> None:
        """Make a new vault ready. Nothing else does, so that an unmounted disk is never taken for an empty vault."""

    @abstractmethod
    def create(self, name: str, data: bytes) -> None:
        """Store an object whole and durably, or not at all. Raises AlreadyExists."""


def check_object_name(name: str) -> str:
    if not re.fullmatch(r"[a-z]{1,16}(/[0-9a-z][0-9a-z.-]{0,99}){1,2}", name):
        raise Refused(
            f"'{name}' is not the name of an object in a vault.", "Check that both ends run the same release."
        )
    return name
