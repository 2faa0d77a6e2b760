"""The settings that `init` proposes, and what it says of them."""

import msgspec

from lastgood.admin.setup import recognition
from lastgood.admin.setup.recognition import InstalledAgent, Preview
from lastgood.base import text
from lastgood.base.home import Home
from lastgood.config.settings import AgentSettings, check_name
from lastgood.hosts.host import open_host
from lastgood.runtimes import profile
from lastgood.runtimes.profile import Identity, Profile
from lastgood.session.settings_file import absolute_paths


class Proposal(msgspec.Struct, frozen=True):
    settings: AgentSettings
    identity: Identity
    preview: Preview

    def lines(self) -> list[str]:
        settings, preview, supervisor = self.settings, self.preview, self.settings.supervisor
        how = f"through {supervisor.kind} {text.some(supervisor.units)}".rstrip()
        return [
            f"Runtime: {self.identity.title or settings.runtime} ({settings.runtime})",
            f"Saved: {text.count(preview.files, 'file')}, {text.size(preview.bytes)}: {text.some(preview.largest, 8)}",
            *(f"Saved too, from outside the root: {place}" for place in preview.places),
            *([f"Not followed: {text.some(preview.not_followed, 12)}"] if preview.not_followed else []),
            *[f"Databases, copied while they run: {text.some(preview.databases, 8)}"] * bool(preview.databases),
            *(f"Left out, as {why}: {text.some(paths, 12)}" for why, paths in preview.left_out.items()),
            *(f"Secrets stay, encrypted, in {words}" for words in self.identity.secrets),
            *[f"Stopped and started {'as a plain process' if supervisor.kind == 'process' else how}"]
            * bool(supervisor.kind),
            *([f"Read, restored and run as the user {settings.user}"] if settings.user else []),
            *(f"Warning: saved whole, but new to the profile: {one}" for one in preview.unknown),
            *(f"Limit: {words}" for words in self.identity.limits),
        ]


def _profiles(home: Home) -> dict[str, Profile]:
    return {name: profile.profile_of(home.config, name) for name in profile.names(home.config)}


def installed(home: Home, host: str | None, host_program: str) -> list[InstalledAgent]:
    with open_host(home, host, host_program) as machine, machine.connect_read_only() as link:
        return link.ask(recognition.installed, _profiles(home))


def propose(home: Home, name: str, wanted: AgentSettings, runtime: str | None) -> Proposal:
    """What `wanted` sets stays as it is. With no `runtime`, it is recognised from the root."""
    check_name(name)
    wanted = absolute_paths(wanted)
    profiles = {runtime: profile.profile_of(home.config, runtime)} if runtime else _profiles(home)
    with open_host(home, wanted.host, wanted.host_program) as machine, machine.connect_read_only() as link:
        found = link.ask(recognition.recognise, wanted.root, profiles, runtime)
        known = profiles[found.runtime]
        settings = msgspec.structs.replace(
            wanted,
            runtime=found.runtime,
            user=wanted.user or found.user,
            program=wanted.program or found.program,
            supervisor=wanted.supervisor if wanted.supervisor.kind else found.supervisor,
            instances=wanted.instances or found.instances,
            rehearsal=msgspec.structs.replace(wanted.rehearsal, expose=wanted.rehearsal.expose or found.installed_in),
        )
        # There is no owner's key yet, and there need be no vault.
        unowned = msgspec.structs.replace(settings, owner="nobody", vaults=settings.vaults or ("/",))
        preview = link.ask(recognition.preview, profile.resolve(home.config, name, unowned))
    limits = [f"The program '{known.program}' was not found. Set 'program'."] * bool(
        known.program and not settings.program
    )
    return Proposal(
        settings, msgspec.structs.replace(known.identity, limits=(*limits, *known.identity.limits)), preview
    )
