"""Everything that an operator can do."""

from lastgood.api.browse_methods import BrowsingWork
from lastgood.api.key_methods import KeyWork
from lastgood.api.restore_methods import RestoreWork
from lastgood.api.review_methods import ReviewWork
from lastgood.api.vault_methods import VaultWork
from lastgood.api.world_methods import WorldWork


class Operator(KeyWork, VaultWork, ReviewWork, RestoreWork, WorldWork, BrowsingWork):
    """An `Auditor` that also holds keys, and may write."""
