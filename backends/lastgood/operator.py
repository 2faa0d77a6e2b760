"""Everything that an operator can do."""

from lastgood.operating.keys import KeyWork
from lastgood.operating.restores import RestoreWork
from lastgood.operating.vaults import VaultWork


class Operator(KeyWork, VaultWork, RestoreWork):
    """An `Auditor` that also holds keys, and may write."""
