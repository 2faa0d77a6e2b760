"""Setting up, keys, and the recovery kit."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lastgood.api.operator_base import OperatorBase
from lastgood.base.findings import Finding
from lastgood.base.progress import Progress, silent
from lastgood.config.settings import AgentSettings
from lastgood.crypto import encryption, signing
from lastgood.errors import Refused
from lastgood.session import secret_files
from lastgood.session.secret_files import Keyring, Kit

if TYPE_CHECKING:
    from lastgood.admin.keys.recovery import Recovered
    from lastgood.admin.setup.initialisation import SetUp
    from lastgood.admin.setup.proposal import Proposal
    from lastgood.admin.setup.recognition import InstalledAgent
    from lastgood.ledger.history import History


class KeyMethods(OperatorBase):
    def installed_agents(self, host: str | None = None, host_program: str = "lastgood") -> "list[InstalledAgent]":
        """Those that lie where their runtime usually puts them, and are not set up yet."""
        from lastgood.admin.setup import proposal

        taken = {(agent.host, agent.root) for agent in self.agents()}
        return [one for one in proposal.installed(self.home, host, host_program) if (host, one.root) not in taken]

    def propose(self, name: str, wanted: AgentSettings, runtime: str | None = None) -> "Proposal":
        """Look at the root, and fill in the settings for `init`. Nothing is changed."""
        from lastgood.admin.setup import proposal

        return proposal.propose(self.home, name, wanted, runtime)

    def init(self, name: str, settings: AgentSettings, kit: Path, passphrase: str | None = None) -> "SetUp":
        """`settings.owner` is replaced by the new kit's key."""
        from lastgood.admin.setup.initialisation import set_up

        result = set_up(self.home, name, settings, kit, passphrase)
        self._log(name, "init", "done", f"root {result.root}")
        return result

    def follow(self, name: str, owner: str, vaults: Sequence[str]) -> "History":
        """For an auditor: note an agent's vaults and its owner's public key. No key is made, and no host reached."""
        from lastgood.admin.setup.initialisation import follow

        return follow(self.home, name, owner, vaults)

    def recover(self, kit_file: Path, **changes: Any) -> "Recovered":
        """`changes` are settings that differ from those in the kit, such as `vaults`, `host` or `root`."""
        from lastgood.admin.keys.recovery import recover

        result = recover(self.home, *secret_files.load(kit_file, Kit, self.passphrase), changes)
        self._log(result.agent, "recover", "done", f"from {kit_file}")
        return result

    def try_kit(self, kit_file: Path, progress: Progress = silent) -> int:
        """Returns the number of the snapshot that the kit opened."""
        from lastgood.admin.keys import kits

        kit, _ = secret_files.load(kit_file, Kit, self.passphrase)
        with self._task(kit.agent, "kit try") as access:
            return kits.try_kit(access, kit, progress)

    def refresh_kit(self, kit_file: Path, *, rotate: bool = False) -> list[Finding]:
        from lastgood.admin.keys import kits

        kit, passphrase = secret_files.load(kit_file, Kit, self.passphrase)
        with self._task(kit.agent, "kit refresh", "with a new key" * rotate) as access:
            kits.refresh(access, kit, kit_file.resolve(), passphrase, rotate=rotate)
            return access.copies.findings()

    def enrol(self, name: str) -> str:
        """Give the agent's host a new signing key, and retire the old one. Returns the host's own name."""
        from lastgood.admin.keys import key_changes

        with self._task(name, "enrol") as access, access.host.connect() as host:
            return key_changes.enrol(access, host)

    def create_keyring(self, name: str, passphrase: str | None = None) -> tuple[str, str]:
        """For a further operator. Returns the two public keys that an existing one must add."""
        path = self.home.keyring_file(self.agent(name).name)
        if os.path.lexists(path):
            raise Refused(f"This machine has keys for '{name}' already, in {path}.", "'keys rotate' replaces them.")
        keyring = Keyring(agent=name, signing_secret=signing.new_secret(), identities=(encryption.new_identity(),))
        secret_files.save(path, keyring, passphrase, replace=False)
        return keyring.signer, keyring.recipient

    def add_keys(self, name: str, keys: list[str], holder: str) -> list[Finding]:
        from lastgood.admin.keys import key_changes

        with self._task(name, "keys add", holder) as access:
            key_changes.add(access, keys, holder)
            return access.copies.findings()

    def revoke_key(self, name: str, key: str, *, after: int | None = None, note: str = "") -> list[Finding]:
        """With `after`, what a host signed past that snapshot is no longer trusted either."""
        from lastgood.admin.keys import key_changes

        with self._task(name, "keys revoke", key, note) as access:
            key_changes.revoke(access, key, after, note)
            return access.copies.findings()

    def rotate_keys(self, name: str) -> list[Finding]:
        from lastgood.admin.keys import key_changes

        with self._task(name, "keys rotate") as access:
            try:
                key_changes.rotate(access, self._unlocked(name)[1])
            finally:
                self._keyrings.pop(name, None)
            return access.copies.findings()

    def trust_host(self, destination: str, fingerprint: str) -> str:
        """Add an unknown host, or an unknown jump host on the way to it, to known_hosts. Returns what was done."""
        from lastgood.hosts.ssh_link import trust

        outcome = trust(destination, fingerprint)
        self._log("", "trust", "done", outcome)
        return outcome
