"""The credentials that neither the kit nor a backup holds, and that a person must therefore supply."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from lastgood.base import text
from lastgood.config.settings import AgentSettings
from lastgood.format.tree import Remark, Root
from lastgood.hosts.ssh_routes import Route
from lastgood.state.places import Places
from lastgood.vaults.address import is_path, parse_url


class Credential(msgspec.Struct, frozen=True, kw_only=True):
    #: "file" for one of the agent's own, "ssh" or "s3" for a login.
    kind: str
    #: A path, a vault's address, or the agent's host.
    name: str
    #: The machine that needs it: the agent's host, or None for this one.
    host: str | None
    description: str

    def __str__(self) -> str:
        return f"On {self.host or 'this machine'}: {self.description}"


def left_out_of(root: Root, settings: AgentSettings) -> Iterator[Credential]:
    """The agent's own credential files, which a snapshot names but does not hold."""
    state = Places(Path(settings.root), root.places)
    for note in root.notes:
        if note.remark is Remark.CREDENTIAL:
            path = text.printable(bytes(state.file(note.path)))
            yield Credential(kind="file", name=path, host=settings.host, description=f"the agent's {path}")


def logins(settings: AgentSettings, routes: Mapping[str, Route], reached: set[str]) -> Iterator[Credential]:
    """The logins that a restore needs. `reached` are the vaults that this machine has just read."""
    if settings.host:
        description = f"an SSH key for the agent's host, {_described(settings.host, routes)}"
        yield Credential(kind="ssh", name=settings.host, host=None, description=description)
    for address in settings.vaults:
        if is_path(address):
            continue
        if address not in reached:
            yield _vault_login(address, None, routes)
        if settings.host:
            yield _vault_login(address, settings.host, routes)


def _vault_login(address: str, host: str | None, routes: Mapping[str, Route]) -> Credential:
    url = parse_url(address)
    if url.scheme == "s3":
        profile = url.options.get("profile", "default")
        description = f"S3 keys for the bucket {url.place}, in the AWS profile '{profile}'"
        return Credential(kind="s3", name=address, host=host, description=description)
    description = f"an SSH key for the vault on {_described(url.place, routes)}"
    return Credential(kind="ssh", name=address, host=host, description=description)


def _described(destination: str, routes: Mapping[str, Route]) -> str:
    return f"{destination} ({routes[destination]})" if destination in routes else destination
