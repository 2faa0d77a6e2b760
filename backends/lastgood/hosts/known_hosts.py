"""Deciding whether a server is the one that `known_hosts` names."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lastgood.base import durable
from lastgood.errors import Refused, explained
from lastgood.hosts.ssh_config import SshConfig, openssh


@dataclass(frozen=True, order=True)
class HostKey:
    kind: str
    blob: str

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(base64.b64decode(self.blob)).digest()
        return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


class UnknownHostKey(Refused):
    """No known_hosts file lists the host. Once a person has checked its key, `accept` adds it."""

    def __init__(self, config: SshConfig, key: HostKey) -> None:
        super().__init__(
            f"The host {config.destination} ({config.known_as}) is not known. It shows the {key.kind} key "
            f"{key.fingerprint}.",
            "Compare that with what 'ssh-keygen -l -f /etc/ssh/ssh_host_TYPE_key.pub' prints there. If they agree, "
            f"run: lastgood trust {config.destination} --fingerprint {key.fingerprint}",
        )
        self.config = config
        self.key = key

    def accept(self) -> Path:
        return add(self.config, [self.key])


def add(config: SshConfig, keys: Sequence[HostKey]) -> Path:
    """Trust these keys for a host from now on. Returns the known_hosts file that now lists them."""
    file = config.known_hosts_files[0]
    lines = "".join(f"{config.known_as} {key.kind} {key.blob}\n" for key in keys)
    with explained(f"add the host key to {file}"):
        durable.make_folders(file.parent)
        if file.exists() and file.read_bytes()[-1:] not in (b"", b"\n"):
            lines = "\n" + lines
        with file.open("a", encoding="utf-8") as known_hosts:
            known_hosts.write(lines)
    return file


class KnownKeys:
    """The keys that the known_hosts files list for one host."""

    def __init__(self, config: SshConfig) -> None:
        self._config = config
        self._trusted: dict[HostKey, Path] = {}
        self._revoked: set[HostKey] = set()
        for file in filter(Path.is_file, config.known_hosts_files):
            # ssh-keygen knows hashed names, wildcards and negations.
            for line in openssh("ssh-keygen", "-F", config.known_as, "-f", str(file)).stdout.splitlines():
                match line.split():
                    case ["@revoked", _, kind, blob, *_]:
                        self._revoked.add(HostKey(kind, blob))
                    case [names, kind, blob, *_] if not names.startswith(("#", "@")):
                        self._trusted[HostKey(kind, blob)] = file

    @property
    def trusted(self) -> tuple[HostKey, ...]:
        return tuple(sorted(self._trusted.keys() - self._revoked))

    def has_key_for(self, algorithm: str) -> bool:
        kind = "ssh-rsa" if algorithm.startswith("rsa-") else algorithm
        return any(key.kind == kind for key in self._trusted)

    def check(self, key: HostKey) -> None:
        host = self._config.destination
        if key in self._revoked:
            raise Refused(f"The host {host} shows a revoked key, {key.fingerprint}.", "Give that host a new key.")
        if not self._trusted:
            raise UnknownHostKey(self._config, key)
        if key not in self._trusted:
            file = next(iter(self._trusted.values()))
            raise Refused(
                f"The host key of {host} has changed: it now shows {key.fingerprint}, which {file} does not list. "
                "The machine was reinstalled, or someone stands between you and it.",
                f"Nothing was sent. If you have made sure that the key is right, remove the old one with: "
                f"ssh-keygen -f '{file}' -R '{self._config.known_as}'",
            )
