"""Any order of backups, expiry, key changes and restores, against a model that only remembers states."""

from contextlib import ExitStack

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from lastgood.crypto import encryption
from torture.rig import Rig, rig

pytestmark = pytest.mark.slow


class Life(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self._resources = ExitStack()
        self.rig = self._resources.enter_context(rig(0, vaults=1))
        self.site = self.rig.site
        self.guests = []

    def teardown(self):
        self._resources.close()

    @rule(operation=st.sampled_from([name for name in Rig.OPERATIONS if name != "repair"]))
    def operate(self, operation):
        self.rig.prepare(operation)
        self.rig.finish(operation)

    @rule()
    def rotate_the_operators_keys(self):
        self.site.operator.rotate_keys("ada")

    @rule()
    def enrol_the_host_again(self):
        self.site.operator.enrol("ada")

    @rule()
    def add_or_revoke_a_recipient(self):
        if self.guests:
            self.site.operator.revoke_key("ada", self.guests.pop())
        else:
            self.guests.append(encryption.recipient_of(encryption.new_identity()))
            self.site.operator.add_keys("ada", self.guests, "a guest")

    @invariant()
    def every_snapshot_restores_and_the_newest_are_kept(self):
        self.rig.check_snapshots()
        assert all(snapshot.is_good for snapshot in self.site.history().snapshots[-2:])


TestLife = Life.TestCase
TestLife.settings = settings(max_examples=5, stateful_step_count=10)
