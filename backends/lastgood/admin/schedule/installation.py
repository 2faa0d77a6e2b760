"""Installing, proving and removing an agent's jobs, each on the machine that runs it."""

from collections.abc import Sequence
from pathlib import Path

from lastgood.admin.schedule import jobs, timetable
from lastgood.admin.schedule.job_hosts import on_each_machine
from lastgood.admin.schedule.jobs import JobState
from lastgood.base.progress import Progress
from lastgood.format.receipts import Timing
from lastgood.hosts import enrolled_agents
from lastgood.session import secret_files
from lastgood.session.access import Access
from lastgood.session.secret_files import Keyring, Passphrase


def install(
    access: Access, kinds: Sequence[str], timing: Timing, passphrase_file: Path | None, passphrase: Passphrase
) -> list[JobState]:
    name = access.agent.name
    if "drill" in kinds:
        # The job will have no terminal to ask at, so a locked keyring needs the file.
        secret_files.load(access.home.keyring_file(name), Keyring, passphrase if passphrase_file else lambda path: None)
    planned = {kind: timetable.job_of(name, kind, timing, passphrase_file) for kind in kinds}
    if "backup" in kinds:
        with access.host.connect() as host:
            host.run(enrolled_agents.update, access.agent)
    states = on_each_machine(access, kinds, lambda host, kind: host.run(jobs.install, planned[kind], timing.scheduler))
    return timetable.put_on_record(access, states, timing)


def remove(access: Access, kinds: Sequence[str]) -> list[JobState]:
    states = on_each_machine(access, kinds, lambda host, kind: host.run(jobs.remove, access.agent.name, kind))
    return timetable.put_on_record(access, states, None)


def prove(access: Access, kinds: Sequence[str], progress: Progress) -> list[JobState]:
    return on_each_machine(access, kinds, lambda host, kind: host.run(jobs.prove, access.agent.name, kind), progress)
