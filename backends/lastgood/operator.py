"""Everything that an operator can do."""

from lastgood.operating.browsing import BrowsingWork
from lastgood.operating.keys import KeyWork
from lastgood.operating.restores import RestoreWork
from lastgood.operating.reviews import ReviewWork
from lastgood.operating.vaults import VaultWork
from lastgood.operating.world import WorldWork


class Operator(KeyWork, VaultWork, ReviewWork, RestoreWork, WorldWork, BrowsingWork):
    """An `Auditor` that also holds keys, and may write."""
