"""What the three subjects have in common: the places where they keep things, and the things that they do."""

import os
import shutil
import subprocess
from contextlib import closing
from datetime import timedelta

import apsw

from corpus.prose import Prose
from support import trees
from support.programs import program


def query(database, statement, *values):
    """OpenClaw's tables need a newer SQLite than Python may have."""
    with closing(apsw.Connection(str(database))) as connection:
        connection.set_busy_timeout(30_000)
        return connection.execute(statement, values).fetchall()


class Place:
    """A path under a subject's root."""

    def __init__(self, relative):
        self.relative = relative

    def __get__(self, subject, owner):
        return subject.root / self.relative


class Subject:
    """An agent whose days can be played quickly.

    A subclass names its `config`, its `database` and that database's table of `MESSAGES`. It provides `chat`,
    `add_job`, `remove_job`, `run_jobs`, `prune`, `delete_a_conversation`, `upgrade`, `reset_config` and `template`.
    """

    FOLDER = "agent"
    workspace = Place("workspace")
    memory = Place("workspace/MEMORY.md")
    profile = Place("workspace/USER.md")
    soul = Place("workspace/SOUL.md")
    notes = Place("workspace/memory")
    skills = Place("workspace/skills")
    media = Place("media")
    browser = Place("browser-profile")

    def __init__(self, folder, calendar):
        self.calendar = calendar
        self.prose = Prose(f"{type(self).__name__} 1")
        self.home = folder / "home"
        self.root = self.home / self.FOLDER
        #: It stands for a second disk.
        self.disk = self.home / "mnt"
        #: The root as it was halfway through the subject's life.
        self.old_root = folder / "old-root"
        self.home.mkdir(parents=True)

    @property
    def now(self):
        """The afternoon before the coming backup."""
        return self.calendar.now - timedelta(hours=8)

    def stop(self):
        """Ends whatever has the state open. It starts again when it is next needed."""

    def habits(self):
        """What only this kind of agent does now and then, as (event, period in days, first day)."""
        return []

    def git(self, *arguments, folder=None):
        environment = {"HOME": str(self.home), "PATH": os.defpath, "GIT_CONFIG_NOSYSTEM": "1"}
        for role in ("AUTHOR", "COMMITTER"):
            signature = {"NAME": "Ada", "EMAIL": "ada@example.org", "DATE": f"{self.now:%Y-%m-%dT%H:%M:%S%z}"}
            environment |= {f"GIT_{role}_{field}": value for field, value in signature.items()}
        command = [program("git"), "-c", "gc.auto=0", "-C", folder or self.workspace, *arguments]
        return subprocess.run(command, env=environment, check=True, capture_output=True, text=True).stdout

    def commit(self, folder=None):
        self.git("add", "--all", folder=folder)
        self.git("commit", "--allow-empty", "--message", self.prose.sentence(), folder=folder)

    def personalise(self):
        """The owner makes the agent theirs."""
        files = {
            self.soul: self.prose.document("You are Ada, who runs this household", 5),
            self.profile: "# About my owner\n\n" + self.prose.bullets(12),
            self.memory: "# Memory\n\n" + self.prose.bullets(4),
        }
        for file, content in files.items():
            trees.write(file.parent, {file.name: content})

    def remember(self):
        with self.memory.open("a") as memory:
            memory.write(self.prose.bullets(1))

    def revise_memory(self):
        """A fact about the world and a fact about the owner have changed."""
        for file in (self.memory, self.profile):
            lines = file.read_text().splitlines(keepends=True)
            lines[self.prose.randrange(2, len(lines))] = self.prose.bullets(1)
            file.write_text("".join(lines))

    def compact_memory(self):
        facts = [line for line in self.memory.read_text().splitlines() if line.startswith("- ")]
        self.memory.write_text("# Memory\n\n" + "".join(f"{fact}\n" for fact in self.compacted(facts)))

    def compacted(self, facts):
        """A quarter of the facts are stale and go. Some others lose their detail, and all are sorted anew."""
        kept = self.prose.sample(facts, len(facts) * 3 // 4)
        brief = [" ".join(fact.rstrip(".").split()[:7]) + "." if self.prose.random() < 0.4 else fact for fact in kept]
        return sorted(brief)

    def write_note(self):
        title = f"{self.now:%Y-%m-%d}"
        trees.write(self.notes, {f"{title}.md": self.prose.document(title, self.prose.randint(1, 4))})

    def skill_text(self, name):
        return f"---\nname: {name}\ndescription: {self.prose.sentence()}\n---\n{self.prose.document(name, 4)}"

    def install_skill(self, name):
        files = {"SKILL.md": self.skill_text(name), "references/details.md": self.prose.document("Details")}
        trees.write(self.skills / name, files)

    def remove_skill(self, name):
        shutil.rmtree(self.skills / name)

    def vacuum(self):
        query(self.database, "VACUUM")

    def carry_on(self):
        """A day's work goes on while something is being lost."""
        self.chat(1)
        self.write_note()

    def date_files(self):
        """Whatever was written by the real clock gets the calendar's time."""
        latest, afternoon = self.calendar.now.timestamp(), self.now.timestamp()
        for parent, folders, files in os.walk(self.home):
            for path in (os.path.join(parent, name) for name in folders + files):
                try:
                    if os.lstat(path).st_mtime > latest:
                        os.utime(path, (afternoon, afternoon), follow_symlinks=False)
                except FileNotFoundError:
                    continue
