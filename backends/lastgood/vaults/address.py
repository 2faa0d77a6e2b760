"""From a vault's address to an object that reaches it."""

from lastgood.errors import BadSettings
from lastgood.vaults.base import Vault, VaultReader


def is_path(address: str) -> bool:
    return "://" not in address


def check_address(address: str) -> None:
    if not is_path(address):
        raise BadSettings(f"lastgood knows no vault of the kind '{address}'.", "Give the path of a folder.")
    if not address.startswith(("/", "~")):
        raise BadSettings(f"The vault '{address}' is a relative path.", "Start it with / or ~.")


def open_vault(address: str, agent: str) -> Vault:
    """As seen from this machine. Nothing is reached until the first call."""
    from lastgood.vaults.folder import FolderVault

    return FolderVault(address, agent)


def open_vault_reader(address: str, agent: str) -> VaultReader:
    from lastgood.vaults.folder import FolderReader

    return FolderReader(address, agent)
