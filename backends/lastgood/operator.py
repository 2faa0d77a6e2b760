"""Everything that an operator can do."""

from lastgood.operating.keys import KeyWork
from lastgood.operating.proof import ProofWork
from lastgood.operating.restores import RestoreWork
from lastgood.operating.vaults import VaultWork
from lastgood.operating.world import WorldWork


class Operator(KeyWork, VaultWork, ProofWork, RestoreWork, WorldWork):
    """An `Auditor` that also holds keys, and may write."""
