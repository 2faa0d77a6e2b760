"""The real Hermes Agent. Its gateway holds the first conversation, and its own modules and commands write the rest."""

import json
from pathlib import Path

from corpus.driver import Driver, stop_gateway
from corpus.subject import Place, Subject, query
from support import trees

SEPARATOR = "\n§\n"
#: Hermes refuses a memory beyond this number of characters.
MEMORY_LIMIT = 2200


class Hermes(Subject):
    FOLDER, MESSAGES = ".hermes", "messages"
    config = Place("config.yaml")
    database = Place("state.db")
    board = Place("kanban.db")
    jobs = Place("cron/jobs.json")
    memory = Place("memories/MEMORY.md")
    profile = Place("memories/USER.md")
    soul = Place("SOUL.md")
    skills = Place("skills")
    scripts = Place("scripts")
    notes = Place("workspace/notes")
    media = Place("cache/images")
    browser = Place("chrome-debug")

    def __init__(self, folder, calendar, install):
        """`install` is given a home, and returns the real agent that it has set up there."""
        super().__init__(folder, calendar)
        real = install(self.home)
        try:
            real.start()
            real.ask("hello", "hello")
        finally:
            stop_gateway(real)
        [(self._prompt,)] = query(self.database, "SELECT max(system_prompt) FROM sessions")
        # The gateway ran by the real clock, and its conversation belongs at the start of the calendar.
        query(self.database, "UPDATE sessions SET started_at = ?", self.now.timestamp())
        query(self.database, "UPDATE messages SET timestamp = ?", self.now.timestamp())
        command = [real.program.with_name("python"), "-I", Path(__file__).with_name("hermes_driver.py")]
        self._driver = Driver(command, real.environment, folder / "driver.log")

    def close(self):
        self._driver.close()

    def do(self, action, **arguments):
        return self._driver.ask(action, self.now, **arguments)

    def cli(self, *words):
        self.do("cli", words=words)

    def template(self, name):
        assert name == "SOUL.md"
        return self.do("default_soul")

    def reset_config(self):
        self.do("reset_config")

    def personalise(self):
        self.soul.write_text(self.prose.document("You are Ada, who runs this household", 5))
        for target, count in (("memory", 4), ("user", 10)):
            self._edit_memory(target, add=[self.prose.sentence() for _ in range(count)])
        for number in range(3):
            self.do("pair", person=f"+4755500{number}", name=self.prose.word())
        checks = {f"{self.prose.word()}.py": f"print({self.prose.paragraph(4, 9)!r})\n" for _ in range(4)}
        trees.write(self.scripts, checks)

    def facts(self, target="memory"):
        return (self.memory if target == "memory" else self.profile).read_text().split(SEPARATOR)

    def _edit_memory(self, target, remove=(), add=()):
        operations = [{"action": "remove", "old_text": fact} for fact in remove]
        self.do("memory", target=target, operations=operations + [{"action": "add", "content": fact} for fact in add])

    def forget(self, facts):
        self._edit_memory("memory", remove=facts)

    def remember(self):
        """A full memory has to give up something for each new fact."""
        facts, fact, stale = self.facts(), self.prose.sentence(), []
        while len(SEPARATOR.join([*facts, fact])) > MEMORY_LIMIT:
            stale.append(facts.pop(self.prose.randrange(len(facts))))
        self._edit_memory("memory", stale, [fact])

    def revise_memory(self):
        self._edit_memory("user", [self.prose.choice(self.facts("user"))], [self.prose.sentence()])

    def compact_memory(self):
        facts = self.facts()
        self._edit_memory("memory", facts, self.compacted(facts))

    def chat(self, conversations):
        for _ in range(conversations):
            turns = [turn for _ in range(self.prose.randint(1, 5)) for turn in self._exchange()]
            self.do("chat", turns=turns, source=self.prose.choice(("telegram", "cli")), prompt=self._prompt)
        if conversations and self.prose.random() < 0.2:
            self.do(
                "add_task", title=self.prose.sentence(), body=self.prose.paragraph(), is_done=self.prose.random() < 0.6
            )

    def _exchange(self):
        prose = self.prose
        yield {"role": "user", "content": prose.paragraph(1, 2)}
        if prose.random() < 0.3:
            call, function = prose.word(), {"name": "web_search", "arguments": json.dumps({"query": prose.word()})}
            yield {"role": "assistant", "tool_calls": [{"id": call, "type": "function", "function": function}]}
            yield {"role": "tool", "tool_name": "web_search", "tool_call_id": call, "content": prose.paragraph(3, 8)}
        yield {"role": "assistant", "content": prose.paragraph(1, 4), "finish_reason": "stop"}

    def conversations(self):
        """Oldest first, without the runs of jobs."""
        ended = "SELECT id FROM sessions WHERE source != 'cron' AND ended_at ORDER BY started_at"
        return [session for (session,) in query(self.database, ended)]

    def install_skill(self, name):
        self.do("skill", verb="create", name=name, content=self.skill_text(name))
        details = self.prose.document("Details")
        self.do("skill", verb="write_file", name=name, file_path="references/details.md", file_content=details)

    def remove_skill(self, name):
        self.do("skill", verb="delete", name=name)

    def add_job(self, name, hours, once=False):
        schedule = f"{hours}h" if once else f"every {hours * 60 - 5}m"
        self.do("add_job", name=name, prompt=self.prose.paragraph(1, 3), schedule=schedule)

    def remove_job(self, name):
        self.do("remove_job", name=name)

    def run_jobs(self):
        self.do("tick", answers=[self.prose.paragraph(1, 3) for _ in range(12)], prompt=self._prompt)

    def prune(self):
        self.cli("sessions", "prune", "--yes")

    def delete_a_conversation(self):
        self.cli("sessions", "delete", self.conversations()[-5], "--yes")

    def vacuum(self):
        self.cli("sessions", "optimize")

    def habits(self):
        return [(self._write_itself_a_skill, 80, 25), (self._compress_a_conversation, 17, 16)]

    def _compress_a_conversation(self):
        self.do("compress", session=self.conversations()[-1], summary=self.prose.paragraph())

    def _write_itself_a_skill(self):
        """The curator archives it after 90 days without use."""
        name = self.prose.word()
        self.install_skill(name)
        self.do("leave_to_the_curator", name=name)

    def upgrade(self):
        """What `hermes update` does to the state. Only one version is installed, so the schema stays."""
        self.cli("backup", "--quick")
        self.do("migrate_config")
