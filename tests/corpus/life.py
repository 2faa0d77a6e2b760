"""Ordinary days. Nothing here is a loss: whatever goes is something that the owner or the agent meant to drop."""

import gzip
import json
import shutil

from corpus.subject import query
from support import trees

QUIET_DAYS = {*range(70, 78), *range(190, 206), *range(318, 325)}
BUSY_DAYS = {*range(30, 35), *range(140, 148), *range(270, 276)}
PRUNING_DAYS = (125, 155, 212, 243, 300, 335)
MEMORY_COMPACTION_DAYS = (95, 170, 255, 340)
UPGRADE_DAY = 230


class Life:
    def __init__(self, subject):
        self.subject = subject
        self.prose = subject.prose
        self.day = 0
        #: What happened on the latest day, beyond the daily round.
        self.events = []
        self._passing_jobs, self._passing_skills = [], []

    def begin(self):
        """The first afternoon."""
        agent = self.subject
        trees.write(agent.workspace, {".gitignore": "downloads/\nprojects/\n"})
        agent.personalise()
        agent.git("init")
        agent.commit()
        agent.chat(1)
        agent.install_skill("hive-care")
        for name in ("morning briefing", "inbox digest"):
            agent.add_job(name, hours=24)

    def settle_in(self):
        """The jobs and skills that the owner keeps for good."""
        for name in ("weekly budget", "water the orchard", "check the server"):
            self.subject.add_job(name, hours=168)
        for name in ("invoices", "travel", "recipes", "garden-planner", "letters"):
            self.subject.install_skill(name)

    def next_day(self):
        agent = self.subject
        agent.calendar.next_day()
        self.day += 1
        self.events = []
        agent.run_jobs()
        self._log()
        if self.day not in QUIET_DAYS:
            self._work()
            for event in self._events_due():
                self.events.append(event.__name__.strip("_").replace("_", " "))
                event()
        agent.date_files()

    def _work(self):
        agent, prose = self.subject, self.prose
        conversations = prose.randint(3, 6) if self.day in BUSY_DAYS else prose.choice((0, 1, 1, 1, 2))
        agent.chat(conversations)
        if conversations:
            agent.write_note()
        if prose.random() < 0.6:
            agent.remember()
        if prose.random() < 0.3:
            trees.write(agent.media, {f"{agent.now:%Y%m%d}-{prose.word()}.jpg": prose.photo()})
        cached = {f"{prose.word()}.html": prose.paragraph(10, 40) for _ in range(conversations)}
        trees.write(agent.root / "cache/web", cached)

    def _events_due(self):
        agent = self.subject
        rhythms = (
            (agent.commit, 3, 0),
            (self._browse, 5, 4),
            (self._download, 9, 5),
            (agent.revise_memory, 11, 7),
            (self._rotate_logs, 14, 13),
            (self._add_a_reminder, 23, 9),
            (self._collect_garbage, 45, 40),
            (self._start_a_project, 60, 20),
            (self._drop_the_project, 60, 55),
            (self._add_a_job, 50, 15),
            (self._remove_a_job, 50, 44),
            (self._install_a_skill, 35, 12),
            (self._remove_a_skill, 70, 61),
            (self._clear_caches, 40, 38),
            (self._clear_downloads, 75, 66),
            (agent.delete_a_conversation, 55, 52),
            (self._clear_browsing_data, 110, 105),
            (self._edit_the_soul, 85, 48),
            (agent.vacuum, 90, 66),
            *agent.habits(),
        )
        dates = (
            (self._prune, PRUNING_DAYS),
            (agent.compact_memory, MEMORY_COMPACTION_DAYS),
            (agent.upgrade, [UPGRADE_DAY]),
        )
        recurring = [event for event, period, first in rhythms if self.day % period == first]
        return recurring + [event for event, days in dates if self.day in days]

    def _prune(self):
        """A year in which the pruning did nothing would be too easy."""
        agent = self.subject
        counting = f"SELECT count(*) FROM {agent.MESSAGES}"
        before = query(agent.database, counting)
        agent.prune()
        assert self.day != PRUNING_DAYS[0] or query(agent.database, counting) < before, "nothing was pruned"

    def _log(self):
        log = self.subject.root / "logs/activity.log"
        log.parent.mkdir(exist_ok=True)
        with log.open("a") as lines:
            lines.writelines(f"{self.subject.now:%F %T} INFO polled {self.prose.word()}\n" for _ in range(40))

    def _rotate_logs(self):
        log = self.subject.root / "logs/activity.log"
        log.with_name(f"activity.log-{self.subject.now:%Y%m%d}.gz").write_bytes(gzip.compress(log.read_bytes()))
        log.write_text("")
        for old in sorted(log.parent.glob("activity.log-*"))[:-3]:
            old.unlink()

    def _browse(self):
        """It writes what Chromium would: databases without a suffix, a cache, and LevelDB files that replace others."""
        profile, prose = self.subject.browser / "Default", self.prose
        shutil.rmtree(profile / "Local Storage", ignore_errors=True)
        files = {f"Cache/Cache_Data/{prose.randbytes(8).hex()}_0": prose.randbytes(4000) for _ in range(6)}
        files[f"Local Storage/leveldb/{self.day:06}.ldb"] = prose.randbytes(prose.randint(2000, 30_000))
        files["Preferences"] = json.dumps({"profile": {"exit_type": "Normal", "last_engagement_time": self.day}})
        trees.write(profile, files)
        for database, table in (("History", "urls"), ("Cookies", "cookies")):
            rows = json.dumps([f"https://{prose.word()}.example/{prose.word()}" for _ in range(30)])
            query(profile / database, f"CREATE TABLE IF NOT EXISTS {table} (id INTEGER PRIMARY KEY, url, seen)")
            insert = f"INSERT INTO {table} (url, seen) SELECT value, ? FROM json_each(?)"
            query(profile / database, insert, self.subject.now.timestamp(), rows)

    def _clear_browsing_data(self):
        profile = self.subject.browser / "Default"
        shutil.rmtree(profile / "Cache")
        query(profile / "History", "DELETE FROM urls; VACUUM")
        query(profile / "Cookies", "DELETE FROM cookies")

    def _download(self):
        prose = self.prose
        table = "".join(f"{prose.word()},{prose.randint(1, 9999)}\n" for _ in range(300))
        document = b"%PDF-1.7\n" + prose.randbytes(prose.randint(30_000, 400_000))
        trees.write(self.subject.workspace / "downloads", {f"{prose.word()}.pdf": document, f"{self.day}.csv": table})

    def _clear_downloads(self):
        for download in (self.subject.workspace / "downloads").iterdir():
            download.unlink()

    def _clear_caches(self):
        shutil.rmtree(self.subject.root / "cache/web", ignore_errors=True)

    def _start_a_project(self):
        """Somebody else's repository is cloned and built, to be thrown away when the task is done."""
        prose = self.prose
        project = self.subject.workspace / "projects" / prose.word()
        sources = {f"src/{prose.word()}.js": f"export const text = {prose.paragraph(4, 20)!r};\n" for _ in range(35)}
        own = {"README.md": prose.document(project.name), "package.json": json.dumps({"name": project.name})}
        trees.write(project, sources | own)
        self.subject.git("init", folder=project)
        self.subject.commit(project)
        trees.write(project / "node_modules", {f"{prose.word()}/index.js": prose.paragraph() for _ in range(40)})

    def _drop_the_project(self):
        for project in self.subject.workspace.glob("projects/*"):
            shutil.rmtree(project)

    def _collect_garbage(self):
        self.subject.git("gc", "--prune=now")

    def _edit_the_soul(self):
        sections = self.subject.soul.read_text().split("\n## ")
        sections[self.prose.randrange(1, len(sections))] = f"{self.prose.word().title()}\n\n{self.prose.paragraph()}\n"
        self.subject.soul.write_text("\n## ".join(sections))

    def _add_a_reminder(self):
        self.subject.add_job(f"remind about {self.prose.word()}", hours=self.prose.randint(30, 120), once=True)

    def _add_a_job(self):
        self._passing_jobs.append(f"watch {self.prose.word()}")
        self.subject.add_job(self._passing_jobs[-1], hours=48)

    def _remove_a_job(self):
        if self._passing_jobs:
            self.subject.remove_job(self._passing_jobs.pop(0))

    def _install_a_skill(self):
        self._passing_skills.append(self.prose.word())
        self.subject.install_skill(self._passing_skills[-1])

    def _remove_a_skill(self):
        self.subject.remove_skill(self._passing_skills.pop(0))
