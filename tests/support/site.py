"""One agent with its root, vault and kit."""

from contextlib import contextmanager

from lastgood.backup.backup_order import Order, run_backup
from lastgood.config.settings import AgentSettings
from lastgood.hosts.operations import Session
from lastgood.live.restore_terms import Step
from lastgood.restore.model import Options
from support import trees

NAME = "ada"


def said(result):
    """All the findings of a backup or a drill, as one text."""
    return " ".join(map(str, result.findings))


class Site:
    def __init__(self, folder, machine):
        self.name = NAME
        self.machine = machine
        self.folder = folder
        self.root = folder / "state"
        self.vault = folder / "vault"
        self.kit = folder / "kit.txt"
        self.stored = self.vault / NAME
        self.run = machine.run
        self._extractions = 0

    @property
    def operator(self):
        return self.machine.operator()

    def init(self, *vaults, **settings):
        wanted = AgentSettings(
            root=str(self.root), vaults=tuple(map(str, vaults or [self.vault])), owner="", **settings
        )
        self.operator.init(NAME, wanted, self.kit)
        return self

    def configure(self, **settings):
        self.machine.configure(NAME, **settings)

    def write(self, files):
        trees.write(self.root, files)

    def backup(self, **options):
        return self.operator.backup(NAME, **options)

    @contextmanager
    def session(self):
        session = Session(self.machine.home)
        with session.resources:
            yield session

    @contextmanager
    def in_process(self):
        """Backups without a host process of their own: quick, and open to a test's patches."""
        agent = self.operator.agent(NAME)
        with self.session() as session:
            yield lambda dated=None, **order: run_backup.function(session, agent, Order(dated=dated, **order))

    def quick_backup(self):
        with self.in_process() as back_up:
            return back_up()

    def last_good(self):
        good = self.history().last_good
        return good.seq if good else None

    def history(self):
        return self.operator.history(NAME)

    def drill(self, snapshot="latest", **options):
        return self.operator.drill(NAME, str(snapshot), **options)

    def states(self):
        return [snapshot.state for snapshot in self.history().snapshots]

    def extract(self, snapshot="latest", *paths):
        self._extractions += 1
        destination = self.folder / f"extracted-{self._extractions}"
        self.operator.extract(NAME, str(snapshot), destination, paths)
        return destination

    def restore(self, *options, **keywords):
        return self.run("restore", NAME, "--confirm", NAME, *options, **keywords)

    def quick_restore(self, snapshot=None, *, until=Step.REOPEN, **options):
        """Through the Python API."""
        planned = self.operator.plan_restore(NAME, snapshot, Options(**options))
        return self.operator.run_restore(planned, planned.steps_until(until), confirm=NAME)

    def quarantine(self):
        return self.operator.quarantine(NAME)

    def record(self, seq):
        return self.stored / "chain" / f"{seq:012}.json"

    def packs(self, stored=None):
        """Largest first."""
        return sorted(((stored or self.stored) / "packs").iterdir(), key=lambda pack: -pack.stat().st_size)
