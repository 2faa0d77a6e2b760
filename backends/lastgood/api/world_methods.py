"""The agent's observations, and the belief check outside a restore."""

import secrets
from collections.abc import Mapping

import msgspec

from lastgood.admin.upkeep.decisions import require_note
from lastgood.api.operator_base import OperatorBase
from lastgood.base import text, versioned_json
from lastgood.errors import Refused
from lastgood.format.receipts import Confirmed
from lastgood.format.tree import Note
from lastgood.hosts.connection import Connection
from lastgood.session.access import Access
from lastgood.world.beliefs import BeliefCheck


class _Briefed(versioned_json.Versioned, frozen=True, kw_only=True):
    """What a belief check outside a restore asked the agent. It lies in lastgood's home, out of the agent's reach."""

    audit: BeliefCheck
    assumed: dict[str, str]
    notes: tuple[Note, ...]


class WorldMethods(OperatorBase):
    def observe(self, name: str, key: str, value: str, kind: str, *, request: str | None = None) -> None:
        from lastgood.world import facts

        with self._access(name) as access, access.host.connect() as host:
            host.run(facts.observe, access.agent, facts.as_valid_text(key), facts.as_valid_text(value), kind, request)

    def confirm(self, name: str, briefing: str, answers: Mapping[str, str]) -> None:
        """Record the agent's answers to a briefing. That alone does not open the gate."""
        from lastgood.world import facts

        with self._access(name) as access, access.host.connect() as host:
            valid = {facts.as_valid_text(key): facts.as_valid_text(answer) for key, answer in answers.items()}
            host.run(facts.confirm, access.agent, briefing, valid)

    def reconcile(self, name: str) -> BeliefCheck:
        """Check the live agent's beliefs, and what its last good snapshot assumed, against the world. Then brief it."""
        from lastgood.world import belief_check, briefing_files, facts
        from lastgood.world.briefing import Briefing

        with self._task(name, "reconcile") as access, access.host.connect() as host:
            self._require_no_restore(access, host)
            reader = access.open_snapshot(access.history().pick("last-good"))
            assumed, notes = reader.root.environment, reader.root.notes
            result = host.ask(belief_check.check_beliefs, access.agent, assumed, notes, secrets.token_hex(4))
            versioned_json.save(self.home.briefed_file(name), _Briefed(audit=result, assumed=assumed, notes=notes))
            host.run(briefing_files.set_gate, access.agent, result)
            stale = [fact for fact in host.ask(facts.facts, access.agent, None) if fact.stale]
            briefing = Briefing(
                agent=name,
                id=result.briefing,
                written=text.now(),
                restored=False,
                state_of=reader.manifest.time,
                audit=result,
                stale=stale,
            )
            host.run(briefing_files.write_briefing, access.agent, briefing.documents(), briefing.notice())
            access.details.append(result.tally())
            return result

    def check_confirmation(self, name: str, *, sign: str | None = None) -> BeliefCheck:
        """Open the gate if the agent's report is true, or if the operator signs for it with a reason."""
        from lastgood.world import belief_check, briefing_files, confirmation, gate

        with self._task(name, "confirmation", sign or "") as access, access.host.connect() as host:
            self._require_no_restore(access, host)
            briefed = self._briefed(name, host.ask(gate.status, access.agent).gate.briefing)
            fresh = host.ask(
                belief_check.check_beliefs, access.agent, briefed.assumed, briefed.notes, briefed.audit.briefing
            )
            result, faults = confirmation.with_answers([belief.key for belief in briefed.audit.to_confirm], fresh)
            if faults and sign is None:
                raise Refused(
                    f"The agent has not confirmed: {text.some(faults, 3)}.", "If it cannot, add: --sign REASON"
                )
            result = msgspec.structs.replace(result, confirmed_by=result.confirmed_by or "operator")
            note = require_note(sign) if faults and sign is not None else ""
            access.record(Confirmed(briefing=result.briefing, by=result.confirmed_by), note)
            confirmed = msgspec.structs.replace(briefed.audit, confirmed_by=result.confirmed_by)
            host.run(briefing_files.set_gate, access.agent, confirmed)
            return result

    def _briefed(self, name: str, briefing: str) -> _Briefed:
        restore = self.latest_restore(name)
        if restore and restore.audit and restore.audit.briefing == briefing:
            return _Briefed(audit=restore.audit, assumed=restore.snapshot.environment, notes=restore.snapshot.notes)
        briefed = versioned_json.load(self.home.briefed_file(name), _Briefed, "Delete that file.")
        if briefed is None or briefed.audit.briefing != briefing:
            raise Refused("The agent's briefing did not come from this machine.", f"Run 'lastgood reconcile {name}'.")
        return briefed

    def _require_no_restore(self, access: Access, host: Connection) -> None:
        from lastgood.restore.host import restore_marker

        if host.ask(restore_marker.unfinished, access.agent):
            raise Refused(
                "A restore is under way, and does this itself.", f"Run 'lastgood restore {access.agent.name}'."
            )
