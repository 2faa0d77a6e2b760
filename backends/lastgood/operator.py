"""Everything that an operator can do."""

from lastgood.operating.keys import KeyWork
from lastgood.operating.proof import ProofWork
from lastgood.operating.restores import RestoreWork
from lastgood.operating.vaults import VaultWork


class Operator(KeyWork, VaultWork, ProofWork, RestoreWork):
    """An `Auditor` that also holds keys, and may write."""
