"""Everything that an operator can do."""

from lastgood.api.browse_methods import BrowseMethods
from lastgood.api.key_methods import KeyMethods
from lastgood.api.restore_methods import RestoreMethods
from lastgood.api.review_methods import ReviewMethods
from lastgood.api.vault_methods import VaultMethods
from lastgood.api.world_methods import WorldMethods


class Operator(KeyMethods, VaultMethods, ReviewMethods, RestoreMethods, WorldMethods, BrowseMethods):
    """An `Auditor` that also holds keys, and may write."""
